"""What a model costs besides its calls: registering, planning, holding and updating."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator

import minilm
import numpy as np
import onnxruntime
import torch
from daemon import Daemon
from harness import THREADS, race, timer_of
from huggingface_hub import hf_hub_download
from report import Row, beside, comparison, show, table

import opmux


def _seconds(action: Callable[..., object], *args: object) -> float:
    start = time.perf_counter()
    action(*args)
    return time.perf_counter() - start


_FIRST_LOAD = """
import sys, time, onnxruntime
options, start = onnxruntime.SessionOptions(), time.perf_counter()
options.intra_op_num_threads = int(sys.argv[2])
session = onnxruntime.InferenceSession(sys.argv[1], options)
print(time.perf_counter() - start)
"""


def _registering(path: str) -> Iterator[Row]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    for way, settings in (("shared memory", {}), ("gRPC alone", {"memory_socket": ""})):
        ours, theirs, fresh = [], [], []
        for _ in range(5):
            with Daemon() as daemon, daemon.connect(**settings) as mux:
                mux.stats()
                ours.append(_seconds(mux.register, minilm.OP, path))
            theirs.append(_seconds(onnxruntime.InferenceSession, path, options))
            command = [sys.executable, "-c", _FIRST_LOAD, path, str(THREADS)]
            fresh.append(float(subprocess.check_output(command)))
        label = f"Registering MiniLM from ONNX, over {way}"
        for peer, times in (("first load", fresh), ("load in a warm process", theirs)):
            mine, other = statistics.median(ours), statistics.median(times)
            yield beside(label, mine, f"ONNX Runtime's {peer}", other)


def _updating() -> Iterator[Row]:
    module = torch.nn.Sequential(*(torch.nn.Linear(1024, 1024, bias=False) for _ in range(16)))
    weights = [each.detach().numpy() for each in module.parameters()]
    copies = list(map(np.copy, weights))
    with Daemon() as daemon, daemon.connect() as mux:
        mux.register("bench.layers", module, x := torch.ones(32, 1024))
        mux.run("bench.layers", x)
        update = timer_of(lambda: mux.update("bench.layers", module))
        times = race({"": update, "copy": timer_of(lambda: list(map(np.copyto, copies, weights)))})
    yield beside("Updating 64 MiB of weights", times[""], "a copy into warm memory", times["copy"])


def _extra_for_first(mux: opmux.Client, length: int) -> float:
    ids = np.ones((1, length), np.int64)
    first, *later = (_seconds(mux.run, minilm.OP, ids, ids, ids) for _ in range(4))
    return first - statistics.median(later)


def _at_many_lengths(path: str) -> Iterator[Row]:
    runs = []
    for _ in range(3):
        with Daemon() as daemon, daemon.connect() as mux:
            mux.register(minilm.OP, path)
            runs.append([_extra_for_first(mux, length) for length in range(4, 104)])
            weights, resident = mux.ops(minilm.OP)[0].weight_bytes / 2**20, daemon.resident_mib()
    extra = list(map(statistics.median, zip(*runs, strict=True)))
    planning = f"median {show(statistics.median(extra))}, most {show(max(extra))}"
    yield "The first call at a new length, beyond a later one", planning
    yield "The weights", f"{weights:.0f} MiB"
    yield "The daemon's resident memory afterwards", f"{resident:.0f} MiB"


def loading_section() -> None:
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    with torch.inference_mode(False):
        comparison("Loading models, from Python", [*_registering(path), *_updating()])
    table("MiniLM at 100 lengths", "What | Measured", _at_many_lengths(path))
