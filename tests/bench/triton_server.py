"""Runs Triton Inference Server on the models in the current folder.

The server is the one in the nvidia-pytriton package, which has only the Python backend. It runs the
models directly, since PyTriton's own binding would add a hop to another process.
"""

import contextlib
import os
import shutil
import sys
import sysconfig
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from side import start_server
from tritonclient import grpc
from tritonclient.utils import InferenceServerException

PACKAGES = Path(sysconfig.get_path("purelib"))
BUNDLE = PACKAGES / "pytriton" / "tritonserver"


def add_model(name: str, script: str, instances: int, settings: Sequence[str]) -> None:
    lines = ['backend: "python"', f"instance_group {{ kind: KIND_CPU count: {instances} }}"]
    Path("models", name, "1").mkdir(parents=True)
    Path("models", name, "config.pbtxt").write_text("\n".join([*lines, *settings]))
    shutil.copy(Path(__file__).with_name(script), f"models/{name}/1/model.py")


@contextlib.contextmanager
def serving(grpc_port: int, http_port: int) -> Iterator[None]:
    shutil.copytree(BUNDLE / "backends", "backends")
    stubs = BUNDLE / "python_backend_stubs" / sysconfig.get_python_version()
    shutil.copy(stubs / "triton_python_backend_stub", "backends/python")
    server = start_server(
        str(BUNDLE / "bin" / "tritonserver"),
        f"--model-repository={Path.cwd() / 'models'}",
        f"--backend-directory={Path.cwd() / 'backends'}",
        f"--backend-config=python,shm-default-byte-size={32 << 20}",  # So that it need not grow.
        *("--grpc-address=127.0.0.1", f"--grpc-port={grpc_port}"),
        *("--http-address=127.0.0.1", f"--http-port={http_port}"),
        *("--allow-metrics=false", "--log-info=false", "--exit-timeout-secs=3"),
        env=os.environ
        | {
            "LD_LIBRARY_PATH": str(PACKAGES / "nvidia_pytriton.libs"),
            # Its embedded interpreter takes the packages of the first python3 on the path.
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        },
    )
    try:
        while not is_ready(grpc_port):
            if server.poll() is not None:
                sys.exit(f"tritonserver ended with status {server.returncode}")
            time.sleep(0.2)
        yield
    finally:
        server.terminate()  # So that it removes its files in /dev/shm.
        server.wait()


def is_ready(port: int) -> bool:
    with (
        contextlib.suppress(InferenceServerException),
        grpc.InferenceServerClient(f"127.0.0.1:{port}") as client,
    ):
        return bool(client.is_server_ready())
    return False
