"""One caller of the section on sharing a model: sharing_side.py RUNTIME TARGET MODEL_FOLDER.

It answers each line "START SECONDS WAY" with the number of calls that it made in that time, and
leaves their durations, and the last one's tensors, in files. It imports only its own runtime.
"""

import functools
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

Call = Callable[..., Sequence[Any]]
"""Takes the model's inputs, and gives its outputs."""


def _opmux(address: str, folder: Path, names: list[str], way: str) -> Call:
    import opmux

    mux = opmux.connect(address, memory_socket="" if way == "grpc" else None)
    run = functools.partial(mux.run, f"bench.{folder.name}")
    return run if "state_h" in names else lambda *inputs: (run(*inputs),)


def _onnx_runtime(_: str, folder: Path, names: list[str], way: str) -> Call:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    run: Call = lambda *inputs: session.run(None, dict(zip(names, inputs, strict=True)))  # noqa: E731
    return run


def _openvino(_: str, folder: Path, names: list[str], way: str) -> Call:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # It would phone home.
    import openvino

    core, example = openvino.Core(), np.load(folder / "inputs.npz")
    model = core.read_model(folder / "model.onnx")
    model.reshape({name: example[name].shape for name in names})  # Fixed shapes are faster.
    settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    compiled = core.compile_model(model, "CPU", settings | {"ENABLE_CPU_PINNING": False})
    request = compiled.create_infer_request()
    return lambda *inputs: tuple(request.infer(inputs, share_inputs=True).values())


def _pytorch(device: str, folder: Path, names: list[str], way: str) -> Call:
    import torch

    torch.set_num_threads(1)
    torch.backends.cudnn.allow_tf32 = False
    module = torch.load(folder / "model.pt", device, weights_only=False)
    outputs = len(np.load(folder / "outputs.npz").files)

    def call(*inputs: Any) -> list[Any]:
        with torch.inference_mode():
            result = module(*(torch.from_numpy(each).to(device) for each in inputs))
        results = [result] if torch.is_tensor(result) else result[:outputs]
        return [each.cpu().numpy() for each in results]

    return call


def _triton(addresses: str, folder: Path, names: list[str], way: str) -> Call:
    from tritonclient import grpc, http, utils

    kind, model = way.split(":")
    protocol: Any = grpc if kind == "grpc" else http
    client = protocol.InferenceServerClient(addresses.split(",")[kind == "http"])
    example, outputs = np.load(folder / "inputs.npz"), np.load(folder / "outputs.npz").files
    tensors = [
        protocol.InferInput(name, list(each.shape), utils.np_to_triton_dtype(each.dtype))
        for name, each in example.items()
    ]

    def call(*inputs: Any) -> list[Any]:
        for tensor, array in zip(tensors, inputs, strict=True):
            tensor.set_data_from_numpy(array)
        return list(map(client.infer(model, tensors).as_numpy, outputs))

    return call


RUNTIMES = {
    "opmux": _opmux,
    "ONNX Runtime": _onnx_runtime,
    "OpenVINO": _openvino,
    "PyTorch": _pytorch,
    "Triton": _triton,
}


def answer_commands(runtime: str, target: str, folder: Path) -> None:
    example = dict(np.load(folder / "inputs.npz"))
    call_of = functools.cache(functools.partial(RUNTIMES[runtime], target, folder, list(example)))
    first, *rest = example.values()
    first = np.random.default_rng().permutation(first, axis=1)  # Each caller has its own row.
    stateful = "state_h" in example
    for line in sys.stdin:
        start, seconds, way = line.split()
        call, times = call_of(way), list[float]()
        time.sleep(max(float(start) - (now := time.monotonic()), 0))
        now, end = time.monotonic(), float(start) + float(seconds)
        while not times or now < end:
            outputs = call(*(inputs := (first, *rest)))
            if stateful:
                rest = list(outputs[1:])
            times.append(-now + (now := time.monotonic()))
        print(len(times), now, flush=True)
        sys.stdin.readline()  # Until all have ended, since the files would take a core from them.
        np.array(times).tofile("times")
        np.savez("last", *inputs, *outputs)
        print(flush=True)


if __name__ == "__main__":
    answer_commands(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
