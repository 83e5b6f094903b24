"""What the sides of the remote section share. Each is a client that starts a server of its own.

A side first prints its name and its ways to do each kind of work, as JSON. Then it answers each
line "COUNT WORK WAY" with the seconds that this took, having checked every answer.
"""

import collections
import json
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

COUNT, LENGTH, IN_FLIGHT = 1000, 256, 64
XS, YS = np.random.default_rng(0).standard_normal((2, COUNT, LENGTH), np.float32)
SUMS = XS + YS

# Prefixed to a command, so that it cannot outlive a benchmark that is killed.
DIES_WITH_PARENT = ["setpriv", "--pdeathsig=KILL"]


@dataclass
class Elsewhere:
    """A way whose answer is not returned. It is fetched after the clock has stopped."""

    run: Callable[[], object]
    fetch: Callable[[], Any]


Ways = Mapping[str, Callable[[], Any] | Elsewhere]
"""By name. The kinds of work are:

one        a call that adds the first pair
in_flight  a call for each pair, with IN_FLIGHT of them unanswered
separate   all pairs as tensors of their own, batched
packed     the same, but the caller stacks them and takes the sums apart
stacked    XS and YS, whole
kept       as separate, with operands and sums that stay in the server
"""


def separate(matrix: Any) -> list[Any]:
    return [row.copy() for row in matrix]


def in_flight(
    start: Callable[..., Any], wait: Callable[[Any], Any], *columns: Iterable[Any]
) -> list[Any]:
    pending: collections.deque[Any] = collections.deque()
    answers = []
    for arguments in zip(*columns, strict=True):
        if len(pending) == IN_FLIGHT:
            answers.append(wait(pending.popleft()))
        pending.append(start(*arguments))
    return answers + [wait(each) for each in pending]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def start_server(*command: str, env: Mapping[str, str] | None = None) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [*DIES_WITH_PARENT, *command], stdin=subprocess.DEVNULL, stdout=sys.stderr, env=env
    )


def time_and_check(way: Callable[[], Any] | Elsewhere, count: int, expected: Any) -> float:
    run = way.run if isinstance(way, Elsewhere) else way
    start = time.perf_counter()
    answers = [run() for _ in range(count)]
    seconds = time.perf_counter() - start
    for answer in [way.fetch()] if isinstance(way, Elsewhere) else answers:
        rows = [np.asarray(row) for row in answer] if isinstance(answer, list) else answer
        np.testing.assert_array_equal(np.asarray(rows).ravel(), expected.ravel())
    # Memory that the next run writes to again must not pass its check with this run's sums.
    for each in answer if isinstance(answer, list) else [answer]:
        if isinstance(each, np.ndarray) and each.flags.writeable:
            each[...] = 0
    return seconds


def answer_commands(about: str, works: Mapping[str, Ways]) -> None:
    names = {work: list(ways) for work, ways in works.items()}
    print(json.dumps({"about": about, "ways": names}), flush=True)
    for line in sys.stdin:
        count, work, name = line.rstrip("\n").split(" ", 2)
        expected = SUMS[0] if work == "one" else SUMS
        print(time_and_check(works[work][name], int(count), expected), flush=True)
