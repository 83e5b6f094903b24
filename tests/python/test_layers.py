"""C++ folders and Python modules depend one way, and each library stays in its place."""

import ast
import graphlib
import re

import pytest
from daemon import ROOT

# The server's folders from the top down. Each may include those after it, and kernels/core.
SERVER = """rpc http local inference service wire engine models stack schedule execute plan graph
    memory registry metrics host"""
STAGES = [f"server/{name}" for name in SERVER.split()]
MAY_INCLUDE = {
    "proto": "",
    "kernels/core": "",
    "kernels/cpu": "kernels/core",
    "kernels/gpu": "kernels/core",
    "kernels/ops": "kernels/core",
    "kernels/plugin": "kernels/core",
    **{name: " ".join(["kernels/core proto", *STAGES[i + 1 :]]) for i, name in enumerate(STAGES)},
    "client/cpp": "proto",
    "client/cli": "client/cpp proto",
    "client/examples": "client/cpp proto",
}
# Where the headers are that are included by another path. The first match counts.
HOMES = {"opmux/v1/": "proto", "opmux/onnx/": "proto", "opmux/": "client/cpp"} | {
    f"{f}/": f for f in MAY_INCLUDE
}
CONFINED = {
    "opmux/v1/|proto/message_file": (
        "proto",
        "server/rpc",
        "server/inference",
        "server/service",
        "server/wire",
        "client",
    ),
    "google/protobuf/": (
        "proto",
        "server/rpc",
        "server/inference",
        "server/wire",
        "server/models/onnx",
        "client",
    ),
    "opmux/onnx/": ("server/models/onnx",),
    "inference/": ("server/rpc", "server/inference"),
    "boost/": ("server/http",),
    "rapidjson/": ("server/inference",),
    "grpc": ("server/rpc", "client"),
    "oneapi/tbb/": ("kernels/cpu",),
    "hwy/|sleef": ("kernels/cpu",),
    "prometheus/": ("server/metrics",),
}


def includes(folder):
    for file in (ROOT / folder).rglob("*"):
        if file.suffix in (".c", ".cc", ".h"):
            for header in re.findall(r'^#include [<"](.*)[>"]', file.read_text(), re.MULTILINE):
                yield file.relative_to(ROOT), header


def test_the_rules_have_no_cycle_and_cover_every_folder():
    rules = {folder: allowed.split() for folder, allowed in MAY_INCLUDE.items()}
    ordered = set(graphlib.TopologicalSorter(rules).static_order())
    folders = (path for top in ("kernels", "server") for path in (ROOT / top).iterdir())
    assert {str(path.relative_to(ROOT)) for path in folders if path.is_dir()} <= ordered


@pytest.mark.parametrize("folder", MAY_INCLUDE)
def test_a_folder_includes_only_what_it_may(folder):
    found = list(includes(folder))
    assert found
    for file, header in found:
        if home := next((home for start, home in HOMES.items() if header.startswith(start)), None):
            assert home in (folder, *MAY_INCLUDE[folder].split()), f"{file} includes {header}"
        else:
            assert not header.startswith(("server/", "tests/")), f"{file} includes {header}"
        for library, places in CONFINED.items():
            if re.match(library, header):
                assert str(file).startswith(places), f"{file} includes {header}"


def test_the_graph_knows_no_device():
    for file in (ROOT / "server" / "graph").rglob("*.*"):
        assert not re.search(r"\b(Accelerator|\w*Device|KernelDef)\b", file.read_text()), file


@pytest.mark.parametrize("top", ["kernels", "server"])
def test_the_tests_mirror_the_folders(top):
    tests = {path.name for path in (ROOT / "tests" / top).iterdir()}
    assert tests <= {path.name for path in (ROOT / top).iterdir() if path.is_dir()}


PACKAGE = ROOT / "client" / "python" / "opmux"
MAY_IMPORT = {
    "_core": "",
    "_graph": "_core",
    "_memory": "_core",
    "_ops": "_core _graph",
    "_numpy": "_core _graph _ops",
    "_torch": "_core _graph _ops",
    "_transport": "_core _graph _memory",
}
PYTHON_CONFINED = {"grpc": ("_transport",), "torch": ("_torch", "_backend")}


def module_name(file):
    return ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
        ".__init__"
    )


def imports(file, modules):
    """Also those inside functions."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{each.name}" for each in node.names]
            yield from (name if name in modules else node.module for name in names)


def test_the_python_modules_import_one_way():
    files = {module_name(file): file for file in PACKAGE.rglob("*.py")}
    graph = {name: set(imports(file, files)) for name, file in files.items()}
    graphlib.TopologicalSorter(graph).prepare()
    assert {path.name for path in PACKAGE.glob("_[a-z]*") if path.is_dir()} == set(MAY_IMPORT)
    for name, imported in graph.items():
        home = f"{name}.".split(".")[1]
        for library, folder, *_ in (f"{each}.".split(".") for each in imported):
            assert home in PYTHON_CONFINED.get(library, [home]), f"{name} imports {library}"
            if library == "opmux" and home in MAY_IMPORT:
                allowed = home, "errors", "v1", *MAY_IMPORT[home].split()
                assert folder in allowed, f"{name} imports {folder}"
