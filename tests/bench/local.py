"""What a call on the local socket costs, beside an echo between processes of the same language."""

import contextlib
import os
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import remote
from child import Child
from daemon import Daemon
from harness import BIN
from report import Row, beside, comparison, factor, show, table

PROGRAMS: dict[str, list[Any]] = {
    "Python": [sys.executable, "-B", Path(__file__).with_name("local_side.py")],
    "C++": [BIN / "local_bench"],
}
ECHOES = "echo", "epoll"


class Figures(NamedTuple):
    mean: float
    rate: float
    p99: float


def _turn(callers: Sequence[Child], way: str, seconds: float, pause: float) -> Figures:
    start = time.perf_counter()
    for each in callers:
        print(way, seconds, pause, file=each.input, flush=True)
    calls = sum(int(each.output.readline()) for each in callers)
    elapsed = time.perf_counter() - start
    times = np.concatenate([np.fromfile(each.folder / "times") for each in callers])
    rate = 1 / times.mean() if pause else calls / elapsed
    return Figures(times.mean(), rate, float(np.quantile(times, 0.99)))


def _race(
    callers: Sequence[Child], ways: Sequence[str], rounds: int, seconds: float, pause: float = 0
) -> dict[str, Figures]:
    """The medians over turns. "echo" is then the faster of the two echo servers."""
    for way in ways:
        _turn(callers, way, 0.02, 0)
    turns = [{way: _turn(callers, way, seconds, pause) for way in ways} for _ in range(rounds)]
    seen = {way: Figures(*np.median([each[way] for each in turns], 0)) for way in ways}
    return seen | {"echo": max((seen[each] for each in ECHOES), key=lambda each: each.rate)}


def _core_shares(pids: Sequence[int]) -> list[float]:
    def busy(pid: int) -> float:
        tasks = Path(f"/proc/{pid}/task").glob("*/schedstat")
        return sum(int(each.read_text().split()[0]) for each in tasks) * 1e-9

    before = list(map(busy, pids))
    time.sleep(5)
    return [(busy(pid) - then) / 5 for pid, then in zip(pids, before, strict=True)]


def _torch_rpc() -> float:
    times: remote.Times = {}
    for name, *recipe in remote.SIDES:
        if name == "torch.distributed.rpc":
            with contextlib.closing(remote.Side(name, *recipe)) as side:
                side.ways = [each for each in side.ways if each[0] == "one"]
                for _ in range(remote.ROUNDS):
                    side.take_turn(times)
    return min(times.values())


def _echo_on_one_core(caller: Child, epoll: Child) -> float:
    """Where Linux spreads the two, each round trip of the echo wakes a core twice."""
    cores = os.sched_getaffinity(0)
    for each in (caller, epoll):
        os.sched_setaffinity(each.pid, [min(cores)])
    seconds = float(np.median([_turn([caller], "epoll", 0.05, 0).mean for _ in range(21)]))
    for each in (caller, epoll):
        os.sched_setaffinity(each.pid, cores)
    return seconds


def _lone_rows(language: str, caller: Child, epoll: Child) -> Iterator[Row]:
    over_grpc = ["grpc", "grpcio"] * (language == "Python")
    seen = _race([caller], ["run", "prepared", *ECHOES, *over_grpc], 21, 0.05)
    times = {way: each.mean for way, each in seen.items()}
    yield beside(f"One add from {language}", times["run"], "echo", times["echo"])
    yield beside(f"One add from {language}, prepared", times["prepared"], "echo", times["echo"])
    pinned = _echo_on_one_core(caller, epoll)
    yield beside(f"One add from {language}", times["run"], "echo, pinned to one core", pinned)
    if over_grpc:
        yield beside("One add from Python", times["run"], "torch.distributed.rpc", _torch_rpc())
        yield beside("One add from Python over gRPC", times["grpc"], "bare grpcio", times["grpcio"])


def _crowd_rows(language: str, callers: Sequence[Child]) -> Iterator[Row]:
    for count, pause in ((16, 0), (64, 0), (1, 0.01)):
        seen = _race(callers[:count], ["run", "prepared", *ECHOES], 5, 0.5, pause)
        who = f"{count} {language} processes" if count > 1 else f"{language}, after 10 ms of idling"
        for way in ("run", "prepared"):
            both = [
                f"{each.rate:,.0f}/s, p99 {show(each.p99)}" for each in (seen[way], seen["echo"])
            ]
            label = who + (", prepared" if way == "prepared" else "")
            yield label, *both, factor(seen[way].rate / seen["echo"].rate)


def local_section() -> None:
    lone: list[Row] = []
    crowds: list[Row] = []
    for language, program in PROGRAMS.items():
        with Daemon() as daemon, contextlib.ExitStack() as stack:
            servers = [Child(stack, *program, kind, "socket") for kind in ECHOES]
            grpc_echo = Child(stack, BIN / "echo_server", "1").output.readline().split()[-1]
            assert all(each.output.readline() == "ready\n" for each in servers)
            command = [*program, "call", daemon.address, *(x.folder / "socket" for x in servers)]
            lone += _lone_rows(language, Child(stack, *command, grpc_echo), servers[1])
            callers = [Child(stack, *command) for _ in range(64)]
            crowds += _crowd_rows(language, callers)
            if language == "Python":
                idle = _core_shares([daemon.process.pid, callers[0].pid])
    comparison("A local call with one add of 256 floats", lone)
    table("Many local callers, and rare ones", "Callers | opmux | Echo | opmux's speed", crowds)
    print(f"\nIdle with 64 clients, the daemon uses {idle[0]:.2%} of a core,", end=" ")
    print(f"and a client {idle[1]:.2%}.")
