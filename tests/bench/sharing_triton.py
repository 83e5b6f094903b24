"""Serves the model in a folder with Triton, in a few settings, until its input ends.

It first prints its addresses, and then the ways to call it.
"""

import sys
from pathlib import Path

import numpy as np
from harness import THREADS
from side import free_port
from triton_server import add_model, serving
from tritonclient.utils import np_to_triton_dtype

# Name: the instances, and the microseconds for which a batch may wait.
SETTINGS = {"one": (1, 0), "many": (THREADS, 0), "patient": (1, 2000)}


def serve(folder: Path) -> None:
    tensors = [
        f'{kind} {{ name: "{name}" data_type: TYPE_{np_to_triton_dtype(each.dtype)}'
        f" dims: {list(each.shape[1:])} }}"
        for kind in ("input", "output")
        for name, each in np.load(folder / f"{kind}s.npz").items()
    ]
    for name, (instances, delay) in SETTINGS.items():
        given = {"path": folder / "model.onnx", "threads": THREADS // instances}
        lines = [
            "max_batch_size: 16",
            f"dynamic_batching {{ max_queue_delay_microseconds: {delay} }}",
            *(f'parameters {{ key: "{k}" value {{ string_value: "{given[k]}" }} }}' for k in given),
        ]
        add_model(name, "triton_onnx_model.py", instances, lines + tensors)
    with serving(grpc_port := free_port(), http_port := free_port()):
        ways = [f"{protocol}:{name}" for protocol in ("grpc", "http") for name in SETTINGS]
        print(f"ready 127.0.0.1:{grpc_port},127.0.0.1:{http_port}", *ways, flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    serve(Path(sys.argv[1]))
