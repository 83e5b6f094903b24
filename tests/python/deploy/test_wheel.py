"""The platform wheel, installed in an environment of its own."""

import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from daemon import BIN, ROOT, clean_environment
from deployment import DEPLOY, output, running


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    out = tmp_path_factory.mktemp("wheels")
    variables = os.environ | {"PYTHON": sys.executable}
    output(DEPLOY / "make-wheels", out, BIN / "opmuxd", BIN / "opmux", env=variables)
    assert len(list(out.glob("*-py3-none-any.whl"))) == 1
    return next(out.glob("*-py3-none-manylinux_*_x86_64.whl"))


@pytest.fixture(scope="module")
def prefix(wheel, tmp_path_factory):
    """It has this environment's NumPy and protobuf."""
    folder = tmp_path_factory.mktemp("an environment")
    output(sys.executable, "-m", "venv", "--without-pip", folder)
    pip = sys.executable, "-m", "pip", "--python", folder / "bin/python"
    output(*pip, "install", "--no-deps", "--no-index", wheel, env=ENVIRONMENT)
    (packages_of(folder) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return folder


ENVIRONMENT = {
    k: v for k, v in clean_environment().items() if k not in ("PYTHONPATH", "LD_LIBRARY_PATH")
}


def packages_of(prefix):
    return next(prefix.glob("lib/python3*/site-packages"))


def test_it_needs_only_the_hosts_c_runtimes_and_no_newer_glibc_than_its_tag(wheel, prefix):
    files = [*packages_of(prefix).glob("opmux_daemon/bin/*")]
    outside = re.findall(r"(\S+) => /(?:usr/)?lib", output("ldd", *files, env=ENVIRONMENT))
    assert {name.split(".")[0] for name in outside} <= {"libc", "libm", "libgcc_s", "libstdc++"}
    symbols = output("objdump", "-T", *files, *packages_of(prefix).glob("opmux_daemon/lib/*"))
    needed = max(map(int, re.findall(r"GLIBC_2\.(\d+)", symbols)))
    assert (
        needed
        <= int(re.search(r"manylinux_2_(\d+)", wheel.name)[1])
        <= int(os.confstr("CS_GNU_LIBC_VERSION").split(".")[1]) + 1
    )


def test_its_commands_are_the_programs_themselves(prefix, folder):
    command = prefix / "bin/opmuxd", "--listen=127.0.0.1:0", "--metrics=", "--devices=cpu"
    with running(command, folder / "log", ENVIRONMENT) as daemon:
        address = daemon.logged(r"listening on (\S+)")
        printed = output(
            prefix / "bin/opmux", "run", "add", "1,2", "3,4", "--address", address, env=ENVIRONMENT
        )
        assert printed == "[4, 6]\n" and daemon.stop() == 0


def test_serve_finds_the_daemon_with_nothing_on_path(prefix):
    script = "import opmux\nwith opmux.serve() as mux: print(opmux.__file__, mux.run('add', 1, 2))"
    printed = output(prefix / "bin/python", "-c", script, env=ENVIRONMENT | {"PATH": ""})
    assert printed == f"{packages_of(prefix)}/opmux/__init__.py 3\n"


@pytest.mark.parametrize("version, homes", [(13, ("cu13", "cu13")), (12, ("cuda_nvrtc", "cublas"))])
def test_the_daemon_loads_the_cuda_libraries_that_pip_installed(prefix, folder, version, homes):
    """They and the driver are mocks, which have every function and no card."""
    header = (ROOT / "kernels/gpu/drivers/cuda_api.h").read_text()
    names = set(re.findall(r"X\((\w+),", header)) - {"cuDriverGetVersion"}
    source = "".join(f"int {name}() {{ return 0; }}" for name in names)
    source += f"int cuDriverGetVersion(int* v) {{ *v = {version}000; return 0; }}"
    files = [
        folder / f"nvidia/{home}/lib/lib{name}.so.{version}"
        for home, name in zip(homes, ("nvrtc", "cublas"), strict=True)
    ]
    for file in [*files, folder / "libcuda.so.1"]:
        file.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run(["cc", "-shared", "-xc", "-o", file, "-"], input=source.encode(), check=True)
    variables = ENVIRONMENT | {"PYTHONPATH": str(folder), "LD_LIBRARY_PATH": str(folder)}
    with running(
        [prefix / "bin/opmuxd", "--listen=", "--metrics="], folder / "log", variables
    ) as daemon:
        daemon.logged("(listening on)")
        loaded = Path(f"/proc/{daemon.child.pid}/maps").read_text()
    assert all(str(file) in loaded for file in files)
