"""Whole models for one caller, from Python with the call, beside runtimes in the caller's process."""

import dataclasses
import functools
import multiprocessing
import os
import statistics
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import networks
import numpy as np
import torch
from daemon import Daemon
from harness import BIN, Array, race, timer_of
from model_runtimes import Run, in_onnx_runtime, in_openvino, onnx_session, run_of
from report import Row, factor, show, table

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
        path = BIN.parent / "bench" / "models" / torch.__version__ / f"{self.make.__name__}.onnx"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with torch.inference_mode(False):
                self.network.save(path)
        return path

    def inputs(self, rows: int) -> list[Array]:
        return [each.numpy() for each in self.network.inputs(rows, self.size)]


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


def _speed_rows(work: Work, ratios: dict[str, float]) -> Iterator[Row]:
    with Daemon() as daemon, daemon.connect() as mux:
        mux.register(OP, work.path)
        for rows in work.rows:
            inputs = work.inputs(rows)
            runs: dict[str, Run] = {
                "opmux": functools.partial(mux.run, OP, *inputs),
                "ONNX Runtime": in_onnx_runtime(work.path, inputs),
                "OpenVINO": in_openvino(work.path, inputs),
                "eager": functools.partial(work.network.module, *map(torch.from_numpy, inputs)),
            }
            expected = runs["eager"]().numpy()
            for name, run in runs.items():
                error = np.abs(np.asarray(run()) - expected).max() / np.abs(expected).max()
                assert error < 1e-3, f"{work.label}: {name} is off by {error} of the largest result"
            times = race({name: timer_of(run) for name, run in runs.items()})
            best = min(times["ONNX Runtime"], times["OpenVINO"])
            ratios[f"{work.label} at {rows}"] = ratio = best / times["opmux"]
            yield work.label, str(rows), *map(show, times.values()), factor(ratio)


def _growth_mib(pid: int, run: Run) -> float:
    """How far three runs take a process's resident memory beyond what it is now."""

    def field(name: str) -> float:
        return int(Path(f"/proc/{pid}/status").read_text().split(name)[1].split()[0]) / 1024

    Path(f"/proc/{pid}/clear_refs").write_text("5")  # Resets the peak.
    before = field("VmRSS:")
    for _ in range(3):
        run()
    return field("VmHWM:") - before


def _growth_in_onnx_runtime(path: Path, inputs: list[Array]) -> float:
    return _growth_mib(os.getpid(), run_of(onnx_session(path, inputs), inputs))


def _memory_row(work: Work) -> Row:
    inputs = work.inputs(work.rows[-1])
    with Daemon() as daemon, daemon.connect() as mux:
        mux.register(OP, work.path)
        ours = _growth_mib(daemon.process.pid, lambda: mux.run(OP, *inputs))
    with multiprocessing.get_context("spawn").Pool(1) as fresh:
        theirs = fresh.apply(_growth_in_onnx_runtime, (work.path, inputs))
    return work.label, str(work.rows[-1]), f"{ours:,.1f} MiB", f"{theirs:,.1f} MiB"


def models_section(only: Sequence[str]) -> None:
    chosen = [work for work in works() if not only or work.make.__name__ in only]
    ratios: dict[str, float] = {}
    header = "Model | Rows | opmux | ONNX Runtime | OpenVINO | PyTorch eager | opmux's speed"
    rows = (row for work in chosen for row in _speed_rows(work, ratios))
    table("Whole models, call included", header, rows)
    worst = min(ratios, key=ratios.__getitem__)
    mean = factor(statistics.geometric_mean(ratios.values()))
    print(f"\nAgainst the faster of ONNX Runtime and OpenVINO, the geometric mean is {mean}.")
    print(f"The worst case is {worst}.")
    header = "Model | Rows | opmux | ONNX Runtime"
    table("The peak memory of a run, beyond the weights", header, map(_memory_row, chosen))
