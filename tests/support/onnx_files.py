"""Makes small ONNX files from ONNX's text syntax."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx


def model_of(text: str, opset: int = 20, **initializers: Any) -> Any:
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}, "own": 1]> {text}'
    )
    for name, array in initializers.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return model


def save(model: Any, path: Path, data: str = "") -> Path:
    """With `data`, its initializers go to that file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, save_as_external_data=bool(data), location=data, size_threshold=0)
    return path


def affine(weight: Any) -> Any:
    text = """g (float[batch, 3] x) => (float[batch, 2] y) {
        [scale] p = MatMul(x, w)
        [shift] y = Add(p, b)
    }"""
    return model_of(
        text, w=np.float32(weight) * np.ones((3, 2), np.float32), b=np.ones(2, np.float32)
    )
