"""The whole models that are timed, on the CPU and on a GPU."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import networks
import numpy as np
import torch
from harness import BIN, Array

OP = "bench.model"


@dataclasses.dataclass
class Work:
    label: str
    make: Callable[[bool], networks.Network]
    size: int  # A length or a side.
    rows: Sequence[int] = (1, 5, 32)

    @functools.cached_property
    def network(self) -> networks.Network:
        torch.manual_seed(0)
        with torch.inference_mode(False):
            return self.make(False)

    @functools.cached_property
    def path(self) -> Path:
        """Exporting takes long, so the file is kept for later runs."""
        path = BIN.parent / f"bench/models/{torch.__version__}/{self.make.__name__}.onnx"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with torch.inference_mode(False):
                self.network.save(path)
        return path

    def inputs(self, rows: int) -> list[Array]:
        return [each.numpy() for each in self.network.inputs(rows, self.size)]

    def check(self, runs: dict[str, Callable[[], Any]]) -> None:
        """That each agrees with "eager"."""
        expected = np.asarray(runs["eager"]())
        for name, run in runs.items():
            error = np.abs(np.asarray(run()) - expected).max() / np.abs(expected).max()
            assert error < 1e-3, f"{self.label}: {name} is off by {error} of the largest result"


def works() -> list[Work]:
    return [
        Work("MLP policy", networks.mlp, 256),
        Work("Atari CNN", networks.atari, 84),
        Work("ResNet-18", networks.resnet, 224),
        Work("MobileNetV3", networks.mobilenet, 224),
        Work("MiniLM, 16 tokens", networks.minilm, 16),
        Work("MiniLM, 128 tokens", networks.minilm, 128),
        Work("DINOv2-small", networks.dinov2, 224),
        Work("distilgpt2, 32 tokens", networks.gpt2, 32),
        Work("whisper-tiny's encoder", networks.whisper, 3000, rows=(1,)),
    ]
