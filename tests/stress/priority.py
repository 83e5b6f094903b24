"""Other clients' calls, beside long batches on every thread."""

import contextlib
import time
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from daemon import Daemon
from trial import Finding, Load

import opmux

THREADS = 2


@opmux.function
def products(x: Any, count: int) -> Any:
    for _ in range(count):
        x = (x @ x).tanh()
    return x.sum()


def percentiles(tally: Mapping[str, Any]) -> str:
    seconds = tally["latency_seconds"]
    return f"p50 {seconds['p50'] * 1e3:.2f} ms, p99 {seconds['p99'] * 1e3:.2f} ms"


def run(seconds: float) -> Iterator[Finding]:
    with Daemon(f"--threads={THREADS}") as daemon, contextlib.ExitStack() as stack:
        small = daemon.folder / "small.npy"
        np.save(small, np.ones(16 << 10, np.float32))
        other, x = daemon.connect(name="other", timeout=60), np.ones((2048, 2048), np.float32)
        expected = other.run(products, x, 1)
        start = time.monotonic()
        other.run(products, x, 1)
        alone = time.monotonic() - start

        endless = []
        for i, priority in enumerate([0] * THREADS + [1]):
            mux = daemon.connect(name=f"long {i}", priority=priority, retry_for=0)
            endless.append(mux.submit(products, x, 4000))
            stack.callback(endless[-1].exception)
            time.sleep(0.5)
        stack.callback(daemon.stop)

        for door, socket in ("the local socket", daemon.socket), ("gRPC", ""):
            flags = "--priority", 100, "-r", 100, "--memory_socket", socket
            tally = Load(daemon.address, seconds / 2, "neg", small, *flags).finish()
            what = f"A neg of 64 KiB at priority 100, over {door}"
            seen = f"{tally['succeeded']:,} answered, {tally['failed']} failed"
            yield Finding(f"{what}, is answered", seen, tally["succeeded"] and not tally["failed"])
            quick = tally["latency_seconds"]["p99"] <= 20e-3
            yield Finding(f"{what}, has a p99 of at most 20 ms", percentiles(tally), quick, True)

        start = time.monotonic()
        same = other.run(products, x, 1) == expected
        seen = f"{time.monotonic() - start:.2f} s; {alone:.2f} s on an idle daemon"
        yield Finding("Another client's product at priority 0 is answered", seen, bool(same))
        running = sum(not each.done() for each in endless)
        yield Finding("The long batches are still under way", str(running), running == len(endless))
