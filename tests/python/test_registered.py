"""Registered ops across restarts of the daemon."""

import concurrent.futures
import pickle
import signal
import threading
import time

import numpy as np
import pytest

import opmux
from opmux._transport import publish, registry

X = np.ones(1, np.float32)


def register(mux, major):
    mux.register("test.model", lambda x: x * major, X, version=f"{major}.0.0")
    return mux


@pytest.mark.parametrize("warm", [False, True])
def test_nobody_falls_back_to_an_older_version(own_daemon, warm):
    first, second = register(own_daemon.connect(), 1), register(own_daemon.connect(), 2)
    caller = own_daemon.connect()
    prepared = caller.prepare("test.model", X)
    if warm:
        assert [mux.run("test.model", X) for mux in (first, second)] == [2, 2]
    own_daemon.restart()
    assert [mux.run("test.model", X) for mux in (first, second, caller)] == [2, 2, 2]
    assert (prepared(), first.run("test.model@1", X)) == (2, 1)


def test_without_its_owner_a_version_is_an_error_and_not_an_older_one(own_daemon):
    first, second = register(own_daemon.connect(), 1), own_daemon.connect()
    caller = own_daemon.connect(retry_for=0.5)
    prepared = caller.prepare("test.model", X)
    register(second, 2)
    assert caller.run("test.model", X) == 2
    second.close()
    own_daemon.restart()
    assert first.run("test.model@1", X) == 1
    with caller.stream() as stream:
        copy = pickle.loads(pickle.dumps(caller))
        for call in (caller.run, copy.run, stream.run, lambda *_: prepared()):
            with pytest.raises(opmux.NotFound, match="published test.model at 2.0.0"):
                call("test.model", X)


def test_after_unregistering_callers_get_the_version_below(own_daemon):
    owner, caller = register(register(own_daemon.connect(), 1), 2), own_daemon.connect()
    own_daemon.restart()
    assert caller.run("test.model@2", X) == caller.run("test.model", X) == 2
    owner.unregister("test.model", "2.0.0")
    assert [mux.run("test.model", X) for mux in (caller, owner)] == [1, 1]
    own_daemon.restart()
    assert caller.run("test.model", X) == 1


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_an_idle_owner_registers_its_snapshot_again_while_callers_wait(own_daemon, how):
    weight, owner, caller = 3 * X, own_daemon.connect(), own_daemon.connect()
    owner.register("test.model", lambda x: x * weight, X)
    weight[:] = 0
    with concurrent.futures.ThreadPoolExecutor() as pool:
        for _ in range(3):
            own_daemon.restart(how)
            callers = caller, own_daemon.connect()
            assert list(pool.map(lambda mux: mux.run("test.model", X), callers)) == [3, 3]


def test_an_owner_can_fork_and_exit(python):
    script = """
        import os, sys, numpy as np, opmux
        mux = opmux.connect()
        mux.register("test.forked", lambda x: -x, np.ones(1))
        for _ in range(20):
            if os.fork() == 0:
                os._exit(0)
            assert os.wait()[1] == 0
        print(mux.run("test.forked", np.ones(1)))
    """
    assert python(script) == "[-1.]\n"


def test_an_owner_that_is_used_after_close_keeps_its_ops(own_daemon):
    owner = register(own_daemon.connect(), 1)
    owner.close()
    owner.run("neg", X)
    own_daemon.restart()
    assert own_daemon.connect().run("test.model", X) == 1


def test_an_owner_can_unregister_an_op_that_it_has_not_sent_again_yet(own_daemon, monkeypatch):
    monkeypatch.setattr(registry, "keep_registered", lambda _: None)
    owner = register(own_daemon.connect(), 1)
    own_daemon.restart()
    owner.unregister("test.model")
    with pytest.raises(opmux.NotFound, match="not registered"):
        owner.unregister("test.model")


def test_an_op_that_is_unregistered_while_it_is_sent_again_stays_away(own_daemon, monkeypatch):
    owner, upload = register(own_daemon.connect(), 1), publish.upload
    sending, sent = threading.Event(), threading.Event()

    def slow_upload(*arguments):
        sending.set()
        time.sleep(0.3)
        upload(*arguments)
        sent.set()

    own_daemon.stop()
    monkeypatch.setattr(publish, "upload", slow_upload)
    own_daemon.start()
    assert sending.wait(10)
    owner.unregister("test.model")
    assert sent.wait(10)
    assert "test.model" not in [each.name for each in owner.ops()]
