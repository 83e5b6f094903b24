"""Small adds from Python, beside other systems that run tensor ops in another process."""

import contextlib
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness import BIN
from report import Row, factor, table
from side import DIES_WITH_PARENT

# A network namespace with only loopback.
ALONE = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]

# The name, the environment under build/tools, and the script with its arguments.
SIDES = [
    ("opmux gRPC", "bench", "side_opmux.py grpc"),
    ("opmux local", "bench", "side_opmux.py local"),
    ("torch.distributed.rpc", "bench", "side_torch.py tcp"),
    ("torch.distributed.rpc", "bench", "side_torch.py shm"),
    ("TensorFlow", "bench-tensorflow", "side_tensorflow.py"),
    ("Triton", "bench-triton", "side_triton.py"),
]
ROUNDS = 4
PEERS = "torch.distributed.rpc", "TensorFlow", "Triton"

ANY_BATCHING = ["separate", "packed", "kept", "stacked"]

# The label, opmux's side, and the kinds of work that count (see side.py).
COMPARISONS = [
    ("One call", "opmux local", ["one"]),
    ("One call, over gRPC", "opmux gRPC", ["one"]),
    ("1,000 calls, 64 in flight", "opmux local", ["in_flight"]),
    ("1,000 calls, 64 in flight, over gRPC", "opmux gRPC", ["in_flight"]),
    ("1,000 adds batched, inline over gRPC", "opmux gRPC", ["separate"]),
    ("1,000 adds batched, in shared memory", "opmux local", ["separate"]),
    ("1,000 adds, if both may stack or keep tensors", "opmux local", ANY_BATCHING),
]

Times = dict[tuple[str, str, str], float]
"""By side, kind of work and way."""


class Side:
    """A client and its server. TensorPipe's poll while idle, so they are frozen between turns."""

    def __init__(self, name: str, environment: str, script: str) -> None:
        self.name, self.recipe = name, (name, environment, script)
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name, "log")
        file, *arguments = script.split()
        python = BIN.parent / "tools" / environment / "bin" / "python"
        prefix = DIES_WITH_PARENT + (ALONE if name == "TensorFlow" else [])
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [*prefix, python, "-B", Path(__file__).with_name(file), *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=self._folder.name,
                text=True,
                start_new_session=True,
            )
        hello = json.loads(self._read())
        self.about: str = hello["about"]
        self.ways = [(work, way) for work, ways in hello["ways"].items() for way in ways]
        self._rest()

    def close(self) -> None:
        self._signal(signal.SIGCONT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.communicate(timeout=20)
        self._signal(signal.SIGKILL)
        self._folder.cleanup()

    def take_turn(self, times: Times) -> None:
        self._signal(signal.SIGCONT)
        for work, way in self.ways:
            samples = [self._time(1, work, way)]
            if samples[0] < 0.1:
                count = max(1, int(0.01 / self._time(1, work, way)))
                samples = [self._time(count, work, way) for _ in range(7)]
            key, median = (self.name, work, way), statistics.median(samples)
            times[key] = min(times.get(key, median), median)
        self._rest()

    def _rest(self) -> None:
        if self.name == "torch.distributed.rpc":
            self._signal(signal.SIGSTOP)

    def _time(self, count: int, work: str, way: str) -> float:
        print(count, work, way, file=self._process.stdin, flush=True)
        return float(self._read()) / count

    def _read(self) -> str:
        assert self._process.stdout
        if line := self._process.stdout.readline():
            return line
        raise ChildProcessError(f"{self.name} ended:\n{self._log.read_text()[-5000:]}")

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)


def best(times: Times, side: str, works: Sequence[str]) -> tuple[float, str] | None:
    ways = [(t, way) for (name, work, way), t in times.items() if name == side and work in works]
    return min(ways, default=None)


def rows(times: Times) -> Iterator[Row]:
    for label, side, works in COMPARISONS:
        ours = best(times, side, works)
        assert ours
        for peer in PEERS:
            if theirs := best(times, peer, works):
                yield (
                    label,
                    ours[1],
                    f"{peer}: {theirs[1]}",
                    factor(theirs[0] / ours[0]),
                )


def remote_section() -> None:
    times: Times = {}
    with contextlib.ExitStack() as stack:

        def start(*recipe: str) -> Side:
            return stack.enter_context(contextlib.closing(Side(*recipe)))

        sides, notes = [], []
        for name, environment, script in SIDES:
            try:
                sides.append(start(name, environment, script))
            except ChildProcessError as error:
                if name not in PEERS:
                    raise
                print(error, file=sys.stderr)
                notes.append(f"{name}: SKIPPED; it did not start.")
        for number in [*range(len(sides))] * ROUNDS:
            side = sides[number]
            try:
                side.take_turn(times)
            except ChildProcessError as error:
                if side.name not in PEERS:
                    raise
                print(error, file=sys.stderr)
                notes.append(f"{side.name} crashed during the run, and was started again.")
                sides[number] = start(*side.recipe)
    header = "Work | opmux's fastest way | The peer's fastest way | opmux's speed"
    table("Adds of 256 floats from Python, beside remote peers", header, rows(times))
    print(f"\n{'; '.join(dict.fromkeys(side.about for side in sides if side.name in PEERS))}.")
    for note in dict.fromkeys(notes):
        print(f"\n{note}")
