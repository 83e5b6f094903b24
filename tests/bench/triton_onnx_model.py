"""A model for Triton's Python backend that runs each dynamic batch in ONNX Runtime, as one call."""

import json
from typing import Any

import numpy as np
import onnxruntime
import triton_python_backend_utils as backend


def _row_axis(name: str) -> int:
    return int(name.startswith("state"))


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        given = json.loads(arguments["model_config"])["parameters"]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = int(given["threads"]["string_value"])
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self.session = onnxruntime.InferenceSession(given["path"]["string_value"], options)
        self.outputs = [each.name for each in self.session.get_outputs()]

    def execute(self, requests: list[Any]) -> list[Any]:
        given = [{each.name(): each.as_numpy() for each in one.inputs()} for one in requests]
        feed = {
            name: np.concatenate([each[name] for each in given], _row_axis(name))
            for name in given[0]
        }
        results = list(zip(self.outputs, self.session.run(None, feed), strict=True))
        return [
            backend.InferenceResponse(
                [backend.Tensor(name, rows.take([i], _row_axis(name))) for name, rows in results]
            )
            for i in range(len(requests))
        ]
