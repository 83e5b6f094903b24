import re
import subprocess
import sys

import pytest
from daemon import ROOT

import opmux

PACKAGE = ROOT / "client" / "python"
PIP = [sys.executable, "-m", "pip", "--quiet"]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_installs_with_pip(daemon, tmp_path, source):
    options = ["--no-deps", "--no-index", "--no-build-isolation"]
    if source == "wheel":
        subprocess.run([*PIP, "wheel", *options, "-w", tmp_path, PACKAGE], check=True)
        (wanted,) = tmp_path.glob("opmux-*-py3-none-any.whl")
    elif (ROOT / ".git").exists():
        wanted = f"git+file://{ROOT}#subdirectory=client/python"
    else:
        pytest.skip("this is no git checkout")
    subprocess.run([*PIP, "install", *options, "--target", tmp_path / "site", wanted], check=True)
    script = "import opmux; print(opmux.__file__, opmux.connect().run('add', 1, 2))"
    environment = daemon.environment() | {"PYTHONPATH": str(tmp_path / "site")}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed == f"{tmp_path}/site/opmux/__init__.py 3\n"
    assert (tmp_path / "site/opmux/py.typed").exists()


def test_its_version_is_the_daemons(shared):
    assert opmux.__version__ == shared.stats().daemon_version


def test_the_generated_code_is_current(tmp_path):
    outputs = [f"--python_out={tmp_path}", f"--pyi_out={tmp_path}"]
    subprocess.run(["protoc", "-I", ROOT / "proto", *outputs, "opmux/v1/opmux.proto"], check=True)
    for name in ("opmux/v1/opmux_pb2.py", "opmux/v1/opmux_pb2.pyi"):
        assert (tmp_path / name).read_text() == (PACKAGE / name).read_text(), "run ./dev docs"


def test_the_code_in_the_manual_runs(python):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)
    assert len(blocks) > 3
    assert "mul add relu on cpu" in python("\n".join(blocks))
    (block,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/functions.md").read_text(), re.S)
    python(block)
