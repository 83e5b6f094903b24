"""Drives the C++ kernel benchmark, and times opmux and its peers by one method."""

import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

THREADS = len(os.sched_getaffinity(0))
BIN = Path(__file__).resolve().parents[2] / "build" / "bin"

Array = np.ndarray[Any, Any]
Op = dict[str, Any]
Timer = Callable[[int], float]
"""Runs something that many times, and gives the seconds."""


def op(name: str, inputs: Sequence[str], output: str = "out", **attrs: Any) -> Op:
    return {"op": name, "inputs": list(inputs), "outputs": [output], "attrs": attrs}


def aligned(values: Array) -> Array:
    """A copy that starts on a cache line, which NumPy does not promise."""
    raw = np.empty(values.nbytes + 64, np.uint8)
    start = -raw.ctypes.data % 64
    copy = raw[start : start + values.nbytes].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


class Kernels:
    """One kernel_bench process."""

    def __init__(self, target: str = "auto") -> None:
        self._folder = tempfile.TemporaryDirectory()
        self._process = subprocess.Popen(
            [BIN / "kernel_bench", target, str(THREADS)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=self._folder.name,
            text=True,
        )

    def __enter__(self) -> "Kernels":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()
        self._folder.cleanup()

    def ask(self, command: str, argument: object = "") -> float:
        assert self._process.stdin and self._process.stdout
        print(command, argument, file=self._process.stdin, flush=True)
        return float(self._process.stdout.readline())

    def load(self, inputs: Mapping[str, Array], ops: Sequence[Op], fast: bool = False) -> None:
        for name, values in inputs.items():
            np.save(Path(self._folder.name, name), values)
        request = {
            "inputs": [{"name": f"{name}.npy"} for name in inputs],
            "ops": [
                each | {"inputs": [f"{n}.npy" if n in inputs else n for n in each["inputs"]]}
                for each in ops
            ],
            "accuracy": int(fast),
        }
        self.ask("load", json.dumps(request))

    def peak_mib(self) -> float:
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) / 1024

    def result(self) -> Array:
        self.ask("save", "result.npy")
        result: Array = np.load(Path(self._folder.name, "result.npy"))
        return result

    def timer(self, command: str = "run") -> Timer:
        return lambda count: self.ask(command, count)


def timer_of(action: Callable[[], object]) -> Timer:
    def run(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            action()
        return time.perf_counter() - start

    return run


def settle() -> None:
    """Waits until the peers' threads have stopped spinning, which would slow whoever is next."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.012)
        if time.process_time() - before < 0.001:
            return


def race(timers: Mapping[str, Timer], rounds: int = 5) -> dict[str, float]:
    """Seconds for one run of each: the best, over interleaved rounds, of a median of samples."""
    best: dict[str, float] = {}
    for _ in range(rounds):
        for name, timer in timers.items():
            settle()
            timer(1)
            once = timer(1)
            count = max(1, int(0.002 / once))
            samples = [
                timer(count) / count for _ in range(7 if once < 0.02 else 3 if once < 0.1 else 1)
            ]
            best[name] = min(best.get(name, np.inf), statistics.median(samples))
    return best
