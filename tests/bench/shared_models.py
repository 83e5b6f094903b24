"""The models of the section on sharing.

Each is a folder with model.onnx, the same as a pickled module in model.pt, and one row's tensors.
"""

import shutil
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
import transformers
from huggingface_hub import hf_hub_download
from torch import nn


class _Policy(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encode, self.lstm, self.act = (
            nn.Linear(256, 512),
            nn.LSTM(512, 512),
            nn.Linear(512, 16),
        )

    def forward(self, x: torch.Tensor, h: torch.Tensor, c: torch.Tensor) -> Any:
        y, (h, c) = self.lstm(self.encode(x).relu()[None], (h, c))
        return self.act(y[0]), h, c


def _export(module: nn.Module, path: Path, inputs: dict[str, Any], outputs: list[str]) -> None:
    axes = {name: {int(name.startswith("state")): "rows"} for name in [*inputs, *outputs]}
    example = tuple(map(torch.from_numpy, inputs.values()))
    with warnings.catch_warnings(action="ignore"):
        names: dict[str, Any] = {"input_names": list(inputs), "output_names": outputs}
        torch.onnx.export(module.eval(), example, path, dynamo=False, dynamic_axes=axes, **names)
    torch.save(module, path.with_suffix(".pt"))


def mlp(path: Path) -> dict[str, Any]:
    layers = [each for width in (256, 1024, 1024) for each in (nn.Linear(width, 1024), nn.ReLU())]
    inputs = {"x": torch.randn(1, 256).numpy()}
    _export(nn.Sequential(*layers, nn.Linear(1024, 16)), path, inputs, ["y"])
    return inputs


def lstm(path: Path) -> dict[str, Any]:
    state = np.zeros((1, 1, 512), np.float32)
    inputs = {"x": torch.randn(1, 256).numpy(), "state_h": state, "state_c": state.copy()}
    _export(_Policy(), path, inputs, ["y", "state_next_h", "state_next_c"])
    return inputs


def minilm(path: Path) -> dict[str, Any]:
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)
    module = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    torch.save(module, path.with_suffix(".pt"))
    ids = torch.randint(1000, 20000, (1, 16)).numpy()
    return {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}


MODELS = {"MLP": mlp, "LSTM": lstm, "MiniLM": minilm}


class SharedModel:
    def __init__(self, label: str, parent: Path) -> None:
        self.label, self.folder = label, parent / label.lower()
        self.op, self.path = f"bench.{self.folder.name}", self.folder / "model.onnx"
        self.folder.mkdir()
        with torch.inference_mode(False):
            inputs = MODELS[label](self.path)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session, self.inputs = onnxruntime.InferenceSession(self.path, options), list(inputs)
        names = [each.name for each in self._session.get_outputs()]
        outputs = dict(zip(names, self.reference(*inputs.values()), strict=True))
        np.savez(self.folder / "inputs", **inputs)
        np.savez(self.folder / "outputs", **outputs)

    def reference(self, *inputs: Any) -> list[Any]:
        return list(self._session.run(None, dict(zip(self.inputs, inputs, strict=True))))
