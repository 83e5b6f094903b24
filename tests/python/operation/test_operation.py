"""Logs, each client's use, and the cap on connections."""

import contextlib
import fcntl
import json
import os
import resource
import socket
import subprocess
import time

import numpy as np
import pytest
from daemon import BIN, Daemon, clean_environment

import opmux


def eventually(condition):
    for _ in range(3000):
        if result := condition():
            return result
        time.sleep(0.01)
    pytest.fail("it did not come to hold")


def test_slow_and_failed_requests_are_logged_as_json_at_a_bounded_rate():
    with Daemon("--log_format=json", "--slow_request=1ms") as daemon:
        mux = daemon.connect(name='a "job"')
        start = time.monotonic()
        for _ in range(300):
            with contextlib.suppress(opmux.InvalidArgument):
                mux.run("remainder", np.ones(1, int), 0)
        time.sleep(1)
        with pytest.raises(opmux.NotFound):
            mux.run('é"\n.x')
        seconds = time.monotonic() - start
        mux.run("matmul", *[np.ones((1024, 1024), np.float32)] * 2)
        eventually(lambda: "was slow" in daemon.log())
        lines = [json.loads(line) for line in daemon.log().splitlines()]
    failed = [line for line in lines if "failed" in line["message"]]
    assert len(failed) <= 5 * (seconds + 1)
    assert len(failed) + sum(line.get("skipped", 0) for line in failed) == 301
    assert "by zero" in failed[0]["error"]
    assert (failed[0]["client"], failed[0]["code"]) == ('a "job"', "INVALID_ARGUMENT")
    assert lines[-1]["seconds"] >= 0.001


def test_stats_show_which_client_uses_the_most(own_daemon):
    x = np.ones((512, 512), np.float32)
    own_daemon.connect(name="light").run("neg", 1)
    with own_daemon.connect(name="heavy").stream() as stream:
        kept = stream.keep(lambda x: x @ x @ x, x)
        heavy, light = own_daemon.connect().stats().clients
        assert (heavy.name, heavy.requests, light.name) == ("heavy", 1, "light")
        assert heavy.held_bytes >= 4 * np.prod(kept.shape)
        shown = subprocess.check_output([BIN / "opmux", "stats"], env=own_daemon.environment())
        assert shown.index(b"  heavy\n") < shown.index(b"  light\n")


def connections(daemon, count):
    host, port = daemon.address.split(":")
    return [socket.create_connection((host, int(port))) for _ in range(count)]


def test_connections_beyond_the_cap_are_closed_and_the_others_go_on():
    with Daemon("--max_connections=4") as daemon:
        first = daemon.connect()
        first.run("neg", 1)
        opened = connections(daemon, 4)
        assert opened[-1].recv(1) == b""
        assert first.run("neg", 2) == -2
        for each in opened:
            each.close()
        assert daemon.connect().run("neg", 3) == -3


def test_it_accepts_again_after_running_out_of_descriptors(own_daemon):
    resource.prlimit(own_daemon.process.pid, resource.RLIMIT_NOFILE, (40, 40))
    opened = connections(own_daemon, 60)
    with pytest.raises(opmux.DeadlineExceeded):
        own_daemon.connect(timeout=0.3, memory_socket="").run("neg", 1)
    for each in opened:
        each.close()
    assert own_daemon.connect().run("neg", 1) == -1


def test_a_stalled_log_reader_holds_up_neither_calls_nor_the_stop():
    reading, writing = os.pipe()
    command = [BIN / "opmuxd", "--devices=cpu", "--listen=127.0.0.1:0", "--metrics="]
    daemon = subprocess.Popen(command, stderr=writing, env=clean_environment())
    try:
        with open(reading) as log, open(writing, "wb", buffering=0) as filler:
            address = next(line for line in log if "listening on" in line).split()[-1]
            filler.write(bytes(fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, 4096)))
            with pytest.raises(opmux.Error, match="zero"):
                opmux.connect(address, memory_socket="").run("floor_divide", np.arange(2), 0)
            daemon.terminate()
            assert daemon.wait(20) == 0
    finally:
        daemon.kill()
