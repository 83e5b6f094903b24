"""Processes that call one model in a loop, one row at a time, all through one kind of runtime."""

import contextlib
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from child import Child
from harness import check_agreement
from shared_models import SharedModel


class Figures(NamedTuple):
    rate: float
    p50: float
    p99: float


def pss_mib(*pids: int) -> float:
    files = [Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids]
    return sum(int(each.split("\nPss:")[1].split()[0]) for each in files) / 1024


class Crowd:
    def __init__(
        self,
        stack: contextlib.ExitStack,
        model: SharedModel,
        runtime: str,
        target: str = "-",
        python: Any = sys.executable,
        alone: Callable[..., Any] | None = None,
    ) -> None:
        """`alone` makes a call by itself. Each caller's last result must then have its bits."""
        script = Path(__file__).with_name("sharing_side.py")
        self._command = python, "-B", script, runtime, target, model.folder
        self._stack, self._model, self._alone = stack, model, alone
        self.callers: list[Child] = []
        self._warm: set[tuple[int, str]] = set()

    def turn(
        self, count: int, seconds: float, way: str = "-", meanwhile: Callable[[], Any] | None = None
    ) -> Figures:
        """`meanwhile` is called ten times a second, from a little before the turn on."""
        self.callers += [
            Child(self._stack, *self._command) for _ in range(count - len(self.callers))
        ]
        if (count, way) not in self._warm:
            self._warm.add((count, way))
            self.turn(count, 0, way)
            self.turn(count, 0.2, way)
        for _ in range(3 if meanwhile else 0):
            assert meanwhile and meanwhile()
        callers, start = self.callers[:count], time.monotonic() + 0.01
        for each in callers:
            print(start, seconds, way, file=each.input, flush=True)
        for tick in range(round(seconds * 10) if meanwhile else 0):
            time.sleep(max(start + tick / 10 - time.monotonic(), 0))
            assert meanwhile and meanwhile()
        calls, ends = np.array([self._numbers_of(each) for each in callers]).T
        times = np.concatenate([self._collect(each) for each in callers])
        return Figures(calls.sum() / (ends.max() - start), *np.quantile(times, [0.5, 0.99]))

    def _numbers_of(self, caller: Child) -> list[float]:
        line = caller.output.readline()
        if not line[:1].isdigit():
            caller.input.close()
            sys.exit(f"a caller of {self._command[3]} failed: {line}{caller.output.read()}")
        return list(map(float, line.split()))

    def _collect(self, caller: Child) -> Any:
        print(file=caller.input, flush=True)
        caller.output.readline()
        tensors = list(np.load(caller.folder / "last.npz").values())
        inputs, outputs = tensors[: len(self._model.inputs)], tensors[len(self._model.inputs) :]
        for given, expected in zip(outputs, self._model.reference(*inputs), strict=True):
            check_agreement(self._model.label, given, expected)
        if self._alone:
            lone = self._alone(*inputs)
            for given, expected in zip(outputs, lone if len(outputs) > 1 else [lone], strict=True):
                assert given.tobytes() == expected.tobytes(), "a crowd changed a caller's bits"
        return np.fromfile(caller.folder / "times")


def race(turns: Mapping[str, Callable[[], Figures]], rounds: int) -> dict[str, Figures]:
    """The medians over alternating turns."""
    seen = [{name: turn() for name, turn in turns.items()} for _ in range(rounds)]
    return {name: Figures(*np.median([each[name] for each in seen], 0)) for name in turns}
