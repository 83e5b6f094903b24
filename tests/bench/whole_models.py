"""Whole models for one caller, from Python with the call, beside runtimes in its process."""

import ctypes
import functools
import multiprocessing
import os
import statistics
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from daemon import Daemon
from harness import Array, race, timer_of
from model_runtimes import Run, in_onnx_runtime, in_openvino, onnx_session, run_of
from model_works import OP, Work, works
from report import Row, factor, show, table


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
            work.check(runs)
            times = race({name: timer_of(run) for name, run in runs.items()})
            best = min(times["ONNX Runtime"], times["OpenVINO"])
            ratios[f"{work.label} at {rows}"] = ratio = best / times["opmux"]
            yield work.label, str(rows), *map(show, times.values()), factor(ratio)


def _growth_mib(pid: int, run: Run) -> float:
    """How far three runs take a process's resident memory beyond its private memory and files."""

    def field(name: str) -> float:
        return int(Path(f"/proc/{pid}/status").read_text().split(name)[1].split()[0]) / 1024

    Path(f"/proc/{pid}/clear_refs").write_text("5")  # Resets the peak.
    before = field("RssAnon:") + field("RssFile:")
    for _ in range(3):
        run()
    return field("VmHWM:") - before


def _growth_in_onnx_runtime(path: Path, inputs: list[Array]) -> float:
    run = run_of(onnx_session(path, inputs), inputs)
    ctypes.CDLL(None).malloc_trim(
        0
    )  # As the daemon does, or a run could hide in what loading freed.
    return _growth_mib(os.getpid(), run)


def _memory_row(work: Work) -> Row:
    inputs = work.inputs(work.rows[-1])
    with Daemon() as daemon, daemon.connect() as mux:
        mux.register(OP, work.path)
        mux.run(OP, *inputs)  # This packs the weights for its shapes, as creating a session does.
        time.sleep(4)  # The daemon gives back all else that the run took.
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
