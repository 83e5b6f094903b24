"""A daemon that is frozen fails its calls, and one that is only slow does not."""

import asyncio
import concurrent.futures
import functools
import os
import signal
import subprocess
import time

import numpy as np
import pytest
from daemon import BIN, Daemon, until

import opmux

SMALL, LARGE = np.ones(3, np.float32), np.ones(1 << 20, np.float32)
HOLDING = "--batch_adaptive=false", "--batch_window=25s"


def command(daemon, *words):
    done = subprocess.run(
        [BIN / "opmux", *words], capture_output=True, text=True, env=daemon.environment()
    )
    if "cannot reach" in done.stderr or "UNAVAILABLE" in done.stdout:
        raise opmux.Unavailable(done.stderr)
    assert done.returncode == 0, done.stderr


def awaited(daemon):
    """One that keeps its event loop, and so its connection, from call to call."""
    mux = opmux.aio.connect(daemon.address, memory_socket=daemon.socket)
    loop = asyncio.new_event_loop()
    return lambda: loop.run_until_complete(mux.run("neg", SMALL))


def ways_to_call(daemon):
    submitter, stream = daemon.connect(), daemon.connect().stream()
    return {
        "run": functools.partial(daemon.connect().run, "neg", SMALL),
        "prepared": daemon.connect().prepare("neg", SMALL),
        "submit": lambda: submitter.submit("neg", SMALL).result(),
        "asyncio": awaited(daemon),
        "stream": lambda: stream.run("neg", SMALL),
        "a new client": lambda: daemon.connect().run("neg", SMALL),
        "C++": functools.partial(command, daemon, "run", "neg", "1"),
        "C++, asynchronously": functools.partial(
            command, daemon, "bench", "neg", "1", "--duration=0.1", "--timeout=100", "--json"
        ),
    }


def test_calls_of_a_frozen_daemon_are_unavailable_within_40_s_while_long_calls_go_on():
    with (
        concurrent.futures.ThreadPoolExecutor(32) as pool,
        Daemon() as frozen,
        Daemon(*HOLDING) as slow,
        Daemon(*HOLDING) as hidden,
    ):
        mux = frozen.connect()
        ahead, outs = frozen.connect().stream(), [mux.empty(3) for _ in range(20)]
        doomed = ways_to_call(frozen) | {
            "large": functools.partial(frozen.connect().run, "neg", LARGE),
            "large, inline": functools.partial(frozen.connect(memory_socket="").run, "neg", LARGE),
            "sent ahead": lambda: [ahead.submit("neg", SMALL, out=each) for each in outs][
                0
            ].result(),
            "out": functools.partial(mux.run, "neg", SMALL, out=mux.empty(3)),
        }
        for call in [*doomed.values()] * 3:
            call()
        ahead.run("neg", SMALL)
        held = {name: pool.submit(call) for name, call in ways_to_call(slow).items()}
        ways = ways_to_call(hidden)
        failing = {
            f"{name}, without the socket's file": pool.submit(ways[name])
            for name in ("run", "submit", "C++")
        }
        until(lambda: hidden.connect().stats().devices[0].queued == len(failing))
        os.unlink(hidden.socket)
        for each in frozen, hidden:
            each.process.send_signal(signal.SIGSTOP)
            os.waitpid(each.process.pid, os.WUNTRACED)
        end = time.monotonic() + 40
        failing |= {name: pool.submit(call) for name, call in doomed.items()}
        for name, future in failing.items():
            concurrent.futures.wait([future], max(end - time.monotonic(), 0))
            assert future.done() and isinstance(future.exception(), opmux.Unavailable), name
        assert {name: future.exception(60) for name, future in held.items()} == dict.fromkeys(held)
        frozen.process.send_signal(signal.SIGCONT)
        assert (doomed["run"]() == -1).all() and (doomed["large"]() == -1).all()


@pytest.mark.parametrize("way", ["shared memory", "gRPC", "gRPC in asyncio"])
def test_a_large_call_ends_at_its_timeout_before_the_daemon_is_found_frozen(way):
    huge = np.ones(8 << 20, np.float32)
    with Daemon() as daemon:
        socket = daemon.socket if way == "shared memory" else ""
        library = opmux.aio if "asyncio" in way else opmux
        mux = library.connect(daemon.address, memory_socket=socket, timeout=2)
        loop = asyncio.new_event_loop()
        wait = loop.run_until_complete if library is opmux.aio else np.asarray
        wait(mux.run("neg", SMALL))
        daemon.process.send_signal(signal.SIGSTOP)
        os.waitpid(daemon.process.pid, os.WUNTRACED)
        found_frozen = time.monotonic() + 9
        with pytest.raises(opmux.DeadlineExceeded):
            wait(mux.run("neg", huge))
        assert time.monotonic() < found_frozen
        daemon.process.send_signal(signal.SIGCONT)
        assert (wait(mux.run("neg", SMALL)) == -1).all()


def test_a_large_call_says_that_nothing_ran_if_it_could_not_share_its_memory():
    with Daemon() as daemon:
        mux = daemon.connect(retry_for=0)
        mux.run("neg", SMALL)
        daemon.process.kill()
        daemon.process.wait()
        with pytest.raises(opmux.Unavailable) as caught:
            mux.run("neg", LARGE)
        assert caught.value.nothing_ran
