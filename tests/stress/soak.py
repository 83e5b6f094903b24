"""Callers of three models whose weights change, beside clients of random graphs and streams.

It has five rounds. The daemon is killed in the first two, and its use is measured after the others.
"""

import collections
import contextlib
import itertools
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx_files
from daemon import Daemon
from trial import Finding, usage

import opmux
from opmux.v1 import opmux_pb2 as pb

WIDTHS = {"trial.narrow": 64, "trial.middle": 256, "trial.wide": 768}
WEIGHT_SETS = 7
ROUNDS, ROUNDS_WITH_KILLS = 5, 2
UPDATES_PER_SECOND = 10


def weights_of(name: str, tag: int) -> dict[str, Any]:
    rng, width = np.random.default_rng(tag % WEIGHT_SETS), WIDTHS[name]
    shapes = {"first": (32, width), "second": (width, width), "third": (width, 8)}
    drawn = {key: rng.random(shape, np.float32) - 0.5 for key, shape in shapes.items()}
    return drawn | {"count": np.array([tag])}


def register(mux: opmux.Client, name: str, folder: Path) -> None:
    text = """g (float[rows, 32] x) => (float[rows, 8] y, int64[1] tag) {
        a = MatMul(x, first)  b = Relu(a)  c = MatMul(b, second)  d = Tanh(c)  y = MatMul(d, third)
        tag = Abs(count)
    }"""
    model = onnx_files.model_of(text, **weights_of(name, 0))
    mux.register(name, onnx_files.save(model, folder / f"{name}.onnx"))


def save_lone_results(file: Path) -> None:
    inputs = np.random.default_rng(0).standard_normal((16, 1, 32), np.float32)
    results: dict[str, Any] = collections.defaultdict(list)
    with Daemon() as daemon, daemon.connect() as mux:
        for name in WIDTHS:
            register(mux, name, daemon.folder)
            for tag in range(WEIGHT_SETS):
                mux.update(name, weights_of(name, tag))
                results[name].append([mux.run(name, x)[0] for x in inputs])
    np.savez(file, inputs=inputs, **results)


def at_rest(daemon: Daemon) -> dict[str, int]:
    """What the daemon holds once its callers have gone, and its caches have been cleared."""
    clear = pb.ResetStatsRequest(clear_caches=True).SerializeToString()
    with daemon.connect() as mux:
        for _ in range(4):
            time.sleep(0.25)
            mux._connection.call("ResetStats", clear, None)
        stats = mux.stats()
    return usage(daemon) | {
        "bytes": stats.devices[0].memory_used_bytes,
        "streams": stats.open_streams,
    }


@contextlib.contextmanager
def script(daemon: Daemon, name: str, *arguments: object) -> Iterator[subprocess.Popen[bytes]]:
    """It prints to the file "seen", and no process of it outlives the block."""
    python = [sys.executable, "-B", "-X", "faulthandler", str(Path(__file__).with_name(name))]
    with open(daemon.folder / "seen", "ab") as seen:
        process = subprocess.Popen(
            ["setpriv", "--pdeathsig=KILL", *python, *map(str, arguments)],
            stdout=seen,
            env=daemon.environment() | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,
        )
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def run(seconds: float, callers: int = 32) -> Iterator[Finding]:
    events: collections.Counter[str] = collections.Counter()
    published = {(name, "1.0.0"): 0 for name in WIDTHS}
    names, tags, rests = itertools.cycle(WIDTHS), itertools.count(1), []
    length = seconds / ROUNDS
    with Daemon("--memory_budget=256MiB", "--keepalive=1s") as daemon:
        save_lone_results(lone := daemon.folder / "lone.npz")
        learner = daemon.connect()
        for name in WIDTHS:
            register(learner, name, daemon.folder)

        def update_until(end: float) -> None:
            start = time.monotonic()
            for turn in itertools.count(1):
                name, tag = next(names), next(tags)
                published[name, learner.update(name, weights_of(name, tag)).split("=")[1]] = tag
                if time.monotonic() >= end:
                    return
                time.sleep(max(start + turn / UPDATES_PER_SECOND - time.monotonic(), 0))

        for number in range(ROUNDS):
            with (
                script(daemon, "model_callers.py", lone, callers, length) as models,
                script(daemon, "random_client.py", 3 * number, length) as over_grpc,
                script(daemon, "random_client.py", 3 * number + 1, length) as local,
            ):
                end = time.monotonic() + length
                while number < ROUNDS_WITH_KILLS and time.monotonic() < end - length / 2:
                    update_until(time.monotonic() + min(length / 2, 15))
                    daemon.restart()
                    events["restarts"] += 1
                update_until(end)
                events["ENDED"] += sum(each.wait(120) != 0 for each in (models, over_grpc, local))
            rests.append(at_rest(daemon))
        for line in (daemon.folder / "seen").read_text().splitlines():
            word, *rest = line.split()
            if word == "version":
                events["MISNAMED"] += published.get((rest[0], rest[1])) != int(rest[2])
            events[word] += int(rest[0]) if word == "calls" else 1
        status = daemon.stop(signal.SIGTERM)

    yield Finding(
        "Each model's answer has the bits of a lone call at the version that it names",
        f"{events['WRONG']} of {events['calls']:,} differ; {events['MISNAMED']} of "
        f"{events['version']:,} name another version; {len(published) - len(WIDTHS):,} updates",
        events["version"] > 0 and events["WRONG"] == events["MISNAMED"] == 0,
    )
    yield Finding(
        "No caller goes back a version or ends unexplained",
        f"{events['BACK']} and {events['ENDED']}; {events['killed']} callers were killed, "
        f"{events['frozen']} frozen, and the daemon was killed {events['restarts']} times",
        events["BACK"] == events["ENDED"] == 0,
    )
    yield Finding(
        "Each random graph's answer is NumPy's",
        f"{events['right']:,} are, and {events['wrong']} not; {events['unanswered']:,} expired, "
        "were cancelled or lost their stream",
        events["right"] > 0 and events["wrong"] == 0,
    )
    for key, label, slack in (
        ("VmRSS", "Resident MiB", 24),
        ("bytes", "Bytes of the budget", 0),
        ("descriptors", "Descriptors", 4),
        ("Threads", "Threads", 4),
        ("streams", "Streams", 0),
    ):
        first, *later = values = [rest[key] for rest in rests[ROUNDS_WITH_KILLS:]]
        seen = "; ".join(f"{value:,}" for value in values)
        yield Finding(f"{label} stay flat over the last rounds", seen, max(later) <= first + slack)
    yield Finding("It then exits with 0", str(status), status == 0)
