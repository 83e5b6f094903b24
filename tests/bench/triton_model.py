"""The model that Triton's Python backend runs. It adds each pair of inputs xN and yN."""

import json
from typing import Any

import triton_python_backend_utils as backend


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        outputs = json.loads(arguments["model_config"])["output"]
        self.names = [(f"x{i}", f"y{i}", f"sum{i}") for i in range(len(outputs))]

    def execute(self, requests: list[Any]) -> list[Any]:
        """Joining a batch's requests for one add would cost more than their own adds do."""
        return [self._answer(request) for request in requests]

    def _answer(self, request: Any) -> Any:
        inputs = {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
        sums = [backend.Tensor(name, inputs[x] + inputs[y]) for x, y, name in self.names]
        return backend.InferenceResponse(sums)
