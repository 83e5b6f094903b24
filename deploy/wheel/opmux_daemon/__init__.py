"""The programs that the platform wheel holds, and the commands that start them.

It stands beside the package `opmux`, so that a command need not wait for NumPy to load.
"""

import importlib.util
import os
import signal
import sys
from pathlib import Path

BIN = Path(__file__).parent / "bin"


def environment() -> dict[str, str]:
    """This process's, in which the daemon also finds the NVRTC and cuBLAS that pip installed."""
    nvidia = importlib.util.find_spec("nvidia")
    roots = nvidia and nvidia.submodule_search_locations or ()
    names = "cu13", "cuda_nvrtc", "cublas"  # CUDA 13 has one folder, and CUDA 12 one for each.
    folders = [Path(root, name, "lib") for root in roots for name in names]
    paths = [os.environ.get("LD_LIBRARY_PATH"), *(str(each) for each in folders if each.is_dir())]
    joined = ":".join(filter(None, paths))
    return {**os.environ, **({"LD_LIBRARY_PATH": joined} if joined else {})}


def _become(name: str, variables: dict[str, str]) -> None:
    for ignored_by_python in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execve(BIN / name, [name, *sys.argv[1:]], variables)


def opmuxd() -> None:
    _become("opmuxd", environment())


def opmux() -> None:
    _become("opmux", dict(os.environ))
