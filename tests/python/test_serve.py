"""opmux.serve() starts a private daemon, which ends with its process."""

import contextlib
import copy
import logging
import os
import signal
import stat
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from daemon import BIN, ROOT

import opmux


@pytest.fixture(autouse=True)
def daemon_on_path(monkeypatch):
    monkeypatch.setenv("PATH", f"{BIN}:{os.environ['PATH']}")


def daemon_of(parent):
    for each in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if f"--exit_with_parent={parent}\0".encode() in each.read_bytes():
                return int(each.parent.name)
    return None


def socket_path():
    return Path(os.environ["OPMUX_MEMORY_SOCKET"])


def test_it_opens_only_a_private_socket_and_leaves_nothing_behind(monkeypatch):
    for name in "LISTEN", "HTTP", "METRICS", "ADDRESS":
        monkeypatch.setenv(f"OPMUX_{name}", "127.0.0.1:0")
    before = dict(os.environ)
    with opmux.serve(memory_budget="64MiB", ops_dir=None) as mux:
        mux.options(priority=5).close(), copy.copy(mux).close()
        assert mux.run("neg", 1) == opmux.connect().run("neg", 1) == -1
        assert subprocess.check_output(["opmux", "run", "neg", "1"]) == b"-1\n"
        assert mux.stats().devices[0].memory_budget_bytes == 64 << 20
        path, descriptors = socket_path(), Path(f"/proc/{daemon_of(os.getpid())}/fd")
        assert stat.S_IMODE(path.parent.stat().st_mode) == 0o700
        own = {os.readlink(each) for each in descriptors.iterdir() if each.is_symlink()}
        tables = "".join(each.read_text() for each in Path("/proc/net").glob("tcp*"))
        assert not own & {f"socket:[{line.split()[9]}]" for line in tables.splitlines()}
    with pytest.raises(opmux.FailedPrecondition, match="has been stopped"):
        mux.run("neg", 1)
    assert not path.exists() and daemon_of(os.getpid()) is None and dict(os.environ) == before


WORKERS = """
import multiprocessing, os, sys, numpy as np, opmux

def work(mux):
    with mux or opmux.connect() as own:  # Closing it here must not stop the daemon.
        return float(own.run("test.negative", np.ones((1, 100_000))).sum())

if __name__ == "__main__":
    for _ in range(2):
        with opmux.serve() as mux, multiprocessing.get_context(sys.argv[1]).Pool(2) as workers:
            mux.register("test.negative", np.negative, np.ones((1, 2)))
            if os.fork() == 0:
                os._exit(work(mux) != -1e5)
            print(os.wait()[1], *workers.map(work, [None, mux] * 2), mux.stats().models[0].calls)
"""


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_find_it(python, method):
    assert python(WORKERS, method).splitlines() == ["0" + " -100000.0" * 4 + " 5"] * 2


def test_it_ends_after_a_kill_even_though_a_forked_worker_lives_on():
    script = "import os, sys, opmux; opmux.serve(); os.fork() and print(os.environ"
    script += "['OPMUX_MEMORY_SOCKET'], flush=True); sys.stdin.read()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=ROOT / "client/python", **pipes
    ) as owner:
        path = Path(owner.stdout.readline().strip())
        assert path.exists() and daemon_of(owner.pid)
        owner.kill()
        while daemon_of(owner.pid):
            time.sleep(0.02)
        assert not path.exists()


def test_it_outlives_the_thread_that_started_it_and_is_out_of_reach_of_ctrl_c():
    made = []
    thread = threading.Thread(target=lambda: made.append(opmux.serve()))
    thread.start(), thread.join(), time.sleep(0.5)
    with made[0] as mux:
        assert mux.run("neg", 1) == -1
        assert os.getpgid(daemon_of(os.getpid())) != os.getpgrp()


def test_several_are_separate_and_may_be_closed_in_any_order(tmp_path):
    (tmp_path / "token").write_text("secret")
    first, second = opmux.serve(threads=1), opmux.serve(token_file=tmp_path / "token")
    second.register("test.own", lambda x: -x, opmux.connect().run("neg", 1.0))
    assert "test.own" not in [each.name for each in first.ops()]
    first.close()
    with opmux.serve() as third:
        first.close()
        assert third.run("neg", 1) == -1
    assert opmux.connect().ops("test.own")
    second.close()
    assert daemon_of(os.getpid()) is None


def test_failures_name_their_cause(monkeypatch, caplog):
    for flags, words in [
        ({"thread": 2}, "flag 'thread'"),
        ({"ops_dir": "/absent"}, "/absent: No such file"),
        ({"memory_socket": "x"}, "sets --memory_socket itself"),
    ]:
        with pytest.raises(opmux.Error, match=words):
            opmux.serve(**flags)
    with opmux.serve(), caplog.at_level(logging.ERROR):
        os.kill(daemon_of(os.getpid()), signal.SIGKILL)
        while "has ended with status -9" not in caplog.text:
            time.sleep(0.02)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(opmux.FailedPrecondition, match="install the platform wheel"):
        opmux.serve()
