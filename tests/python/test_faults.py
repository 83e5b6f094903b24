"""Restarts, deadlines and forks."""

import asyncio
import concurrent.futures
import signal
import threading
import time

import numpy as np
import pytest

import opmux


@opmux.function
def count(x):
    x += 1


@opmux.function
def slow(x):
    for _ in range(40):
        x = (x @ x).tanh()
    return x


def wait_until_busy(daemon):
    watcher = daemon.connect()
    while not any(use.op == "matmul" for use in watcher.stats().ops):
        time.sleep(0.005)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_regions_definitions_and_registered_ops_come_back_after_a_restart(own_daemon, how):
    mux = own_daemon.connect()
    x = mux.share(np.zeros(1000, np.float32))
    step = mux.prepare(count, x)
    name = mux.register("test.twice", lambda x: x * 2, x)
    for i in range(1, 6):
        step()
        assert set(mux.run(name, x)) == {2 * i}
        own_daemon.restart(how)


def test_no_call_over_grpc_is_lost_while_the_daemon_drains(own_daemon):
    def call():
        mux = own_daemon.connect(memory_socket="")
        while not done.is_set():
            assert mux.run("neg", 1) == -1

    done = threading.Event()
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        callers = [pool.submit(call) for _ in range(8)]
        for _ in range(20):
            time.sleep(0.2)
            own_daemon.restart(signal.SIGTERM)
        done.set()
    assert [each.exception() for each in callers] == [None] * 8


def test_a_call_waits_for_a_daemon_that_is_starting(own_daemon):
    mux = own_daemon.connect()
    x = mux.share(np.zeros(3, np.float32))
    own_daemon.stop()
    futures = [mux.submit(count, x), mux.submit("neg", np.ones(1, np.float32))]
    own_daemon.start()
    assert [future.result() for future in futures] == [None, -1]
    assert x.tolist() == [1, 1, 1]


def test_an_absent_daemon_is_named(tmp_path):
    mux = opmux.connect(f"unix:{tmp_path}/none", memory_socket=tmp_path / "gone", retry_for=0.05)
    with pytest.raises(opmux.Unavailable, match="cannot reach opmuxd at unix:.*none"):
        mux.run("neg", np.ones(1))
    with pytest.raises(opmux.Unavailable, match="memory socket .*gone"):
        mux.run("neg", np.ones(100_000))


def test_the_socket_of_another_daemon_is_an_error(daemon, own_daemon):
    with pytest.raises(opmux.FailedPrecondition, match="region"):
        daemon.connect(memory_socket=own_daemon.socket).run("neg", np.ones(100_000))


@pytest.mark.parametrize("in_place", [False, True])
def test_a_call_that_was_cut_off_is_repeated_unless_it_writes_in_place(own_daemon, in_place):
    mux = own_daemon.connect()
    x = mux.share(np.eye(1024, dtype=np.float32))
    future = mux.submit(slow, x, out=x if in_place else mux.empty(x.shape))
    wait_until_busy(own_daemon)
    own_daemon.restart()
    if in_place:
        with pytest.raises(opmux.Unavailable, match="writes in place, so it was not repeated"):
            future.result()
        assert not mux.stats().ops
    else:
        assert (future.result() == mux.run(slow, x)).all()


def test_after_a_timeout_the_daemon_writes_no_more(own_daemon):
    mux = own_daemon.connect()
    x, out = mux.share(np.ones(1 << 22, np.float64)), mux.empty(1 << 22, "f64")

    def long(x):
        for _ in range(60):
            x = x.tan()
        return x

    with pytest.raises(opmux.DeadlineExceeded):
        mux.options(timeout=0.1).run(long, x, out=out)
    out[:] = 7
    assert mux.run("amax", out) == mux.run("amin", out) == 7


def test_cancelled_tasks_harm_no_other_call(own_daemon):
    async def main():
        mux = opmux.aio.connect(own_daemon.address, memory_socket=own_daemon.socket)
        for i in range(10):
            doomed = asyncio.create_task(mux.run(slow, np.ones((512, 512), np.float32)))
            sound = asyncio.create_task(mux.run("add", np.zeros(1 << 18, np.float32), i))
            await asyncio.sleep(0.001 * i)
            doomed.cancel()
            assert set(await sound) == {i}

    asyncio.run(main())


def test_threads_share_a_client(shared):
    def work(seed):
        x = shared.share(np.full(5000, seed, np.int32))
        for _ in range(50):
            shared.run(count, x)
            assert shared.run("neg", x)[0] == -x[-1]
        return x[0] - seed

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(8))) == [50] * 8


WORKERS = """
    import multiprocessing, sys
    import numpy as np, opmux

    def work(mux, x):
        try:
            return int(mux.run("add", x, 1).sum())
        except opmux.ForkError as error:
            return str(error)

    if __name__ == "__main__":
        mux = opmux.connect(memory_socket="" if sys.argv[3:] else None)
        x = np.ones(10_000, np.float32)
        if sys.argv[2] == "opmux":
            mux.run("neg", x)
        if sys.argv[2] == "grpc":
            import grpc
            channel = grpc.insecure_channel(mux._connection.settings.address)
            channel.unary_unary("/grpc.health.v1.Health/Check")(b"")
        with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
            print(*set(pool.starmap(work, [(mux, x)] * 8)))
"""


@pytest.mark.parametrize(
    ("method", "earlier"), [("fork", "nothing"), ("spawn", "opmux"), ("forkserver", "opmux")]
)
def test_workers(python, method, earlier):
    assert python(WORKERS, method, earlier) == "20000\n"


@pytest.mark.local
@pytest.mark.parametrize("earlier", ["opmux", "grpc"])
def test_workers_may_be_forked_after_calls(python, earlier):
    assert python(WORKERS, "fork", earlier) == "20000\n"


@pytest.mark.parametrize("earlier", ["opmux", "grpc"])
def test_a_forked_worker_that_must_use_grpc_raises_and_names_the_cure(python, earlier):
    assert 'multiprocessing_context="spawn"' in python(WORKERS, "fork", earlier, "without a socket")


def test_a_stream_from_before_the_fork_is_the_parents(python):
    script = """
        import os, opmux
        with opmux.connect().stream() as stream:
            if os.fork() == 0:
                try:
                    stream.run("neg", 1)
                except opmux.FailedPrecondition:
                    print("raised", flush=True)
                os._exit(0)
            os.wait()
    """
    assert python(script) == "raised\n"


def test_neither_side_of_a_fork_reuses_what_the_other_can_see(python):
    script = """
        import os
        import numpy as np, opmux
        mux = opmux.connect()
        old, anchor = mux.share(np.ones(10_000, np.float32)), mux.empty(1)
        read, write = os.pipe()
        if os.fork() == 0:
            own = mux.share(np.full(10_000, 2, np.float32))
            os.read(read, 1)
            print(mux.run("sum", old), mux.run("sum", own), flush=True)
            os._exit(0)
        del old
        fresh = [mux.share(np.zeros(10_000, np.float32)) for _ in range(3)]
        os.write(write, b"x")
        os.wait()
    """
    assert python(script).split() == ["10000.0", "20000.0"]
