"""Random graphs, deadlines and cancellations, from clients that are killed and frozen."""

import collections
import itertools
import os
import random
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from daemon import Daemon
from trial import Finding, usage

from opmux.v1 import opmux_pb2 as pb

CLIENTS = 4


def held_after_rest(daemon: Daemon) -> tuple[int, int, int]:
    mux = daemon.connect()
    clear = pb.ResetStatsRequest(clear_caches=True).SerializeToString()
    for _ in range(200):
        mux._connection.call("ResetStats", clear, None)
        stats = mux.stats()
        held = stats.devices[0].memory_used_bytes, stats.open_streams, stats.shared_regions
        if not any(held):
            break
        time.sleep(0.05)
    return held


def run(seconds: float) -> Iterator[Finding]:
    draw, seeds = random.Random(0), itertools.count()
    events: collections.Counter[str] = collections.Counter()
    samples = []
    with Daemon("--memory_budget=128MiB", "--keepalive=1s") as daemon:
        environment = daemon.environment() | {"PYTHONPATH": os.pathsep.join(sys.path)}
        script = Path(__file__).with_name("random_client.py")

        def start() -> subprocess.Popen[bytes]:
            python = [sys.executable, "-B", "-X", "faulthandler"]
            command = ["setpriv", "--pdeathsig=KILL", *python, str(script)]
            with open(daemon.folder / "words", "ab") as words:
                arguments = [str(next(seeds)), str(seconds + 60)]
                return subprocess.Popen([*command, *arguments], stdout=words, env=environment)

        clients = [start() for _ in range(CLIENTS)]
        thaw: dict[int, float] = {}
        try:
            for tick in range(round(seconds)):
                time.sleep(1)
                samples.append(usage(daemon))
                for i, client in enumerate(clients):
                    if (code := client.poll()) is not None:
                        print(f"soak: a client ended with {code}", file=sys.stderr)
                        events["crashed"] += 1
                        clients[i] = start()
                for i in [i for i, at in thaw.items() if at <= tick]:
                    clients[i].send_signal(signal.SIGCONT)
                    del thaw[i]
                i = draw.randrange(CLIENTS)
                if tick % 6 == 2:
                    clients[i].kill()
                    clients[i].wait()
                    clients[i] = start()
                    events["killed"] += 1
                elif tick % 6 == 4:
                    clients[i].send_signal(signal.SIGSTOP)
                    thaw[i] = tick + draw.randint(1, 6)
                    events["frozen"] += 1
        finally:
            for client in clients:
                client.kill()
                client.wait()
        events.update((daemon.folder / "words").read_text().split())
        held = held_after_rest(daemon)
        status = daemon.stop(signal.SIGTERM)

    yield Finding(
        "Every answer is right",
        f"{events['right']:,} right and {events['WRONG']} wrong; {events['unanswered']:,} expired "
        f"or were cancelled; {events['killed']} clients killed, {events['frozen']} frozen, "
        f"{events['crashed']} crashed",
        events["right"] > 0 and events["WRONG"] == events["crashed"] == 0,
    )
    quarters = [samples[len(samples) * i // 4 : len(samples) * (i + 1) // 4] for i in range(4)]
    for key, label, slack in (
        ("VmRSS", "Resident MiB", 16),
        ("descriptors", "Descriptors", 8),
        ("Threads", "Threads", 2),
    ):
        highs = [max(sample[key] for sample in quarter) for quarter in quarters]
        flat = highs[3] <= highs[1] + slack  # Caches fill during the first.
        yield Finding(f"{label}, the most in each quarter", ", ".join(map(str, highs)), flat, True)
    yield Finding("Bytes, streams and regions held afterwards", str(held)[1:-1], not any(held))
    yield Finding("It then exits with 0", str(status), status == 0)
