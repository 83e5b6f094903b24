import functools
import random
import subprocess
import sys
import textwrap
import threading

import numpy as np
import pytest
from daemon import LOCAL_CALLS, ROOT, Daemon
from ways import WAYS

from opmux._transport.connection import Connection
from opmux._transport.local_channel import LocalChannel


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="all of PyTorch's samples, not a slice")


def pytest_configure(config):
    config.addinivalue_line("markers", "local: needs a daemon that takes local calls")


def pytest_runtest_setup(item):
    if item.get_closest_marker("local") and not LOCAL_CALLS:
        pytest.skip("this run is over gRPC")


@pytest.fixture
def sent(monkeypatch):
    """The methods that blocking clients have called to run something."""
    names, call, repeat = [], Connection.call, LocalChannel.repeat

    def noting(connection, name, *rest):
        names.extend([name] if name.startswith("Execute") else [])
        return call(connection, name, *rest)

    def noting_repeat(*arguments):
        names.append("ExecutePrepared")
        return repeat(*arguments)

    monkeypatch.setattr(Connection, "call", noting)
    monkeypatch.setattr(LocalChannel, "repeat", noting_repeat)
    return names


@pytest.fixture
def full(request):
    return request.config.getoption("--full")


@pytest.fixture(scope="session")
def daemon():
    with Daemon() as started:
        yield started


@pytest.fixture
def own_daemon():
    """For a test that stops it."""
    with Daemon() as started:
        yield started


@pytest.fixture(params=["shared", "inline"])
def mux(request, daemon):
    with daemon.connect(memory_socket=daemon.socket if request.param == "shared" else "") as client:
        yield client


@pytest.fixture
def shared(daemon):
    with daemon.connect() as client:
        yield client


@pytest.fixture(params=WAYS)
def run(request, shared):
    """As `mux.run`, in each of the ways to make a call."""
    return functools.partial(WAYS[request.param], shared)


@pytest.fixture
def drawing_thread():
    """Draws from the global generators all the time, as a thread that augments data would."""

    def draw():
        while not stop.wait(1e-5):
            random.random(), np.random.rand()
            if torch := sys.modules.get("torch"):
                torch.rand(1)

    stop, thread = threading.Event(), threading.Thread(target=draw)
    thread.start()
    yield
    stop.set()
    thread.join()


@pytest.fixture
def python(daemon, tmp_path):
    """Runs a script in a process of its own, and gives what it printed."""

    def run(script, *arguments):
        if isinstance(script, str):
            (tmp_path / "script.py").write_text(textwrap.dedent(script))
            script = tmp_path / "script.py"
        paths = {"PYTHONPATH": f"{ROOT}/client/python:{ROOT}/client/examples"}
        done = subprocess.run(
            [sys.executable, "-B", script, *arguments],
            env=daemon.environment() | paths,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
