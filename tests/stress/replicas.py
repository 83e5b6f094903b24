"""Three replicas under load from both clients: one is killed, one frozen and one drained."""

import concurrent.futures
import contextlib
import signal
import time
from collections.abc import Iterator

import numpy as np
from daemon import Daemon
from trial import Finding, Load

import opmux


@opmux.function
def affine(x: opmux.Value, k: int) -> opmux.Value:
    return x * k + 1


def call_until(end: float, mux: opmux.Client, registered: str) -> int:
    calls, x = 0, np.arange(1000)
    while time.monotonic() < end:
        np.testing.assert_array_equal(mux.run(affine, x, calls), x * calls + 1)
        np.testing.assert_array_equal(mux.run(registered, x), -x)
        calls += 2
    return calls


def run(seconds: float) -> Iterator[Finding]:
    with contextlib.ExitStack() as stack:
        daemons = [stack.enter_context(Daemon("--max_connection_age=1s")) for _ in range(3)]
        address = "ipv4:" + ",".join(daemon.address for daemon in daemons)
        mux = opmux.connect(address, balance=True)
        registered = mux.register("trial.minus", lambda x: -x, np.arange(1))
        load = Load(address, seconds, "add", "1,2", "3,4", "--balance", "-c", 16)
        pool = stack.enter_context(concurrent.futures.ThreadPoolExecutor(4))
        end = time.monotonic() + seconds
        callers = [pool.submit(call_until, end, mux, registered) for _ in range(4)]
        time.sleep(seconds / 4)
        shares = [sum(use.executions for use in each.connect().stats().ops) for each in daemons]
        daemons[0].restart(signal.SIGKILL)
        time.sleep(seconds / 4)
        daemons[1].process.send_signal(signal.SIGSTOP)
        time.sleep(seconds / 8)
        status = daemons[2].stop(signal.SIGTERM)
        tally = load.finish()
        lost = [str(error) for caller in callers if (error := caller.exception())]
        from_python = sum(caller.result() for caller in callers if not caller.exception())

    spread = ", ".join(f"{share / sum(shares):.0%}" for share in shares)
    yield Finding("All three serve", spread, min(shares) > 0)
    yield Finding("The drained one exits with 0", str(status), status == 0)
    seen = (
        f"{tally['failed']} of {tally['succeeded'] + tally['failed']:,} {tally['failures'] or ''}"
    )
    yield Finding("No call from C++ is lost", seen.strip(), tally["failed"] == 0)
    seen = f"{len(lost)} of {from_python:,} {' '.join(lost)}"
    yield Finding("No call from Python is lost", seen.strip(), not lost and from_python > 0)
