"""Drives the C++ benchmarks, and times opmux and its peers by one method."""

import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

THREADS = len(os.sched_getaffinity(0))
BIN = Path(__file__).resolve().parents[2] / "build" / "bin"

B = TypeVar("B", bound="Bench")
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


class Bench:
    """A process that answers the commands of commands.h."""

    def __init__(self, arguments: Sequence[str | Path]) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self._process = subprocess.Popen(
            arguments,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=self._folder.name,
            text=True,
        )

    def __enter__(self: B) -> B:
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
            "ops": list(ops),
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


class Kernels(Bench):
    """Runs batches without a call."""

    def __init__(self, target: str = "auto", programs: Path = BIN) -> None:
        super().__init__([programs / "kernel_bench", target, str(THREADS)])


class Calls(Bench):
    """Sends batches to a daemon of its own, from the C++ client."""

    def __init__(self, mode: str, *flags: str, programs: Path = BIN) -> None:
        super().__init__([programs / "data_bench", mode, *flags])


def timer_of(action: Callable[[], object], finish: Callable[[], None] | None = None) -> Timer:
    def run(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            action()
        if finish:
            finish()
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


def check_agreement(label: str, ours: Array, theirs: Array) -> None:
    scale = float(np.abs(ours).max())
    np.testing.assert_allclose(ours, theirs, rtol=2e-3, atol=1e-5 * scale, err_msg=label)
