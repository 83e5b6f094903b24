"""One ONNX file in each runtime, at that runtime's best setting for one caller in f32."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
from harness import THREADS, Array

Run = Callable[[], Any]
"""Gives the model's first output."""


def _inputs_of(path: Path) -> Sequence[onnx.ValueInfoProto]:
    return list(onnx.load(path, load_external_data=False).graph.input)


def onnx_session(path: Path, fixed_to: Sequence[Array] = ()) -> onnxruntime.InferenceSession:
    """With the sizes fixed, it folds the arithmetic on shapes as it loads."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = THREADS, 3
    for declared, array in zip(_inputs_of(path), fixed_to, strict=False):
        for dim, size in zip(declared.type.tensor_type.shape.dim, array.shape, strict=True):
            if dim.dim_param:
                options.add_free_dimension_override_by_name(dim.dim_param, size)
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def run_of(session: onnxruntime.InferenceSession, inputs: Sequence[Array]) -> Run:
    feed = {each.name: array for each, array in zip(session.get_inputs(), inputs, strict=True)}
    return lambda: session.run(None, feed)[0]


def in_onnx_runtime(path: Path, inputs: Sequence[Array]) -> Run:
    return run_of(onnx_session(path, inputs), inputs)


def in_openvino(path: Path, inputs: Sequence[Array]) -> Run:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # It would phone home.
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({i: array.shape for i, array in enumerate(inputs)})  # Fixed shapes are faster.
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": THREADS,
        "INFERENCE_PRECISION_HINT": "f32",
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer(list(inputs), share_inputs=True, share_outputs=True)[0]
