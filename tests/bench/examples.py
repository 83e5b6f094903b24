"""The Python examples beside the same work in PyTorch, with the client and the call included."""

import functools
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import adamw
import dataloader
import minilm
import numpy as np
import onnxruntime
import torch
import torch.nn.functional as F
from daemon import Daemon
from harness import THREADS, Array, race, timer_of
from huggingface_hub import hf_hub_download
from references import PyTorchAdamW, PyTorchMiniLM
from report import Row, beside

import opmux

Samples = Sequence[tuple[torch.Tensor, bool]]


def in_pytorch(samples: Samples) -> Any:
    return torch.utils.data.default_collate([dataloader.transform(*each) for each in samples])


def in_pytorch_as_bytes(samples: Samples) -> Any:
    """PyTorch resizes u8 much faster than floats, and rounds the result to u8."""

    def transform(crop: torch.Tensor, flip: bool) -> Any:
        planes = crop.contiguous().permute(2, 0, 1)[None]
        resized = F.interpolate(planes, (224, 224), mode="bilinear", antialias=True)[0]
        floats = (resized.flip(-1) if flip else resized).contiguous().float()
        return floats.div_(255).sub_(dataloader.MEAN).div_(dataloader.STD)

    return torch.utils.data.default_collate([transform(*each) for each in samples])


def time_loaders() -> None:
    """In a process of its own, which has not started gRPC and so can fork."""
    collates = dataloader.Collate(opmux.connect()), in_pytorch, in_pytorch_as_bytes
    warnings.filterwarnings("ignore", "This DataLoader will create")
    crops = dataloader.Crops(512)
    loaders = [
        torch.utils.data.DataLoader(
            crops, 32, num_workers=4, collate_fn=collate, persistent_workers=True
        )
        for collate in collates
    ]
    ours, *others = (torch.stack([batch[0] for batch in loader]) for loader in loaders)
    for theirs, tolerance in zip(others, (1e-3, 0.03), strict=True):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance)
    times: list[list[float]] = [[] for _ in loaders]
    for _ in range(5):
        for loader, seen in zip(loaders, times, strict=True):
            start = time.perf_counter()
            batches = sum(1 for _ in loader)
            seen.append((time.perf_counter() - start) / batches)
    print(*map(statistics.median, times))


def dataloader_rows(daemon: Daemon) -> Iterator[Row]:
    printed = subprocess.check_output([sys.executable, "-B", __file__], env=daemon.environment())
    ours, floats, rounded = map(float, printed.split())
    label = "DataLoader, 4 workers: a batch of 32"
    yield beside(label, ours, "PyTorch", floats)
    yield beside(label, ours, "PyTorch resizing in u8, which rounds", rounded)


def transformer_weights() -> list[torch.Tensor]:
    """The 300 tensors of 25 transformer blocks of width 256: 20M elements."""
    torch.manual_seed(0)
    blocks = [torch.nn.TransformerEncoderLayer(256, 4, 1024) for _ in range(25)]
    return list(torch.nn.ModuleList(blocks).parameters())


def adamw_rows(mux: opmux.Client) -> Iterator[Row]:
    weights = {name: transformer_weights() for name in ("", "foreach", "fused")}
    optimizers: dict[str, Any] = {"": adamw.AdamW(mux, weights[""], 1e-3)}
    for name in ("foreach", "fused"):
        optimizers[name] = PyTorchAdamW(weights[name], 1e-3, **{name: True})
    for ours, *theirs in zip(*weights.values(), strict=True):
        grad = ours.grad = torch.randn_like(ours)
        for each in theirs:
            each.grad = grad.clone()
    for optimizer in optimizers.values():
        optimizer.step()
    for name in ("foreach", "fused"):
        torch.testing.assert_close(weights[""], weights[name])
    times = race({name: timer_of(each.step) for name, each in optimizers.items()})
    label = "AdamW, clipping and EMA: 300 tensors, 20M elements"
    yield beside(label, times[""], "foreach=True", times["foreach"])
    yield beside(label, times[""], "fused=True", times["fused"])


class OnnxMiniLM:
    """The exported model ends before the pooling. NumPy does that, since PyTorch's threads would
    compete with ONNX Runtime's."""

    def __init__(self) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = THREADS
        model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
        self.session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])

    def __call__(self, ids: Array, mask: Array) -> Any:
        feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        (tokens,) = self.session.run(["last_hidden_state"], feed)
        weights = mask.astype(np.float32)
        mean = (weights[:, None] @ tokens)[:, 0] / weights.sum(1, keepdims=True)
        return mean / np.linalg.norm(mean, axis=1, keepdims=True)


def minilm_rows(mux: opmux.Client) -> Iterator[Row]:
    minilm.register(mux)
    reference, exported = PyTorchMiniLM(), OnnxMiniLM()
    text = "A daemon runs tensor ops for other processes, which share its threads and weights. " * 2
    for size in (1, 32):
        ids, mask = map(torch.from_numpy, minilm.tokenize([text] * size))
        sides = {
            "": functools.partial(minilm.embed, mux, ids.numpy(), mask.numpy()),
            "eager": functools.partial(reference, ids, mask),
            "ONNX Runtime": functools.partial(exported, ids.numpy(), mask.numpy()),
        }
        for peer in ("eager", "ONNX Runtime"):
            theirs = torch.as_tensor(sides[peer]())
            torch.testing.assert_close(torch.from_numpy(sides[""]()), theirs, rtol=0, atol=1e-4)
        times = race({key: timer_of(side) for key, side in sides.items()}, 7)
        label = f"MiniLM: batch {size}, {ids.shape[1]} tokens"
        yield beside(label, times[""], "eager", times["eager"])
        yield beside(label, times[""], "ONNX Runtime", times["ONNX Runtime"])


def example_rows(only: Sequence[str]) -> Iterator[Row]:
    with torch.inference_mode(False), Daemon() as daemon, daemon.connect() as mux:
        sections = {
            "dataloader": dataloader_rows(daemon),
            "adamw": adamw_rows(mux),
            "minilm": minilm_rows(mux),
        }
        for name, rows in sections.items():
            if not only or name in only:
                yield from rows


if __name__ == "__main__":
    time_loaders()
