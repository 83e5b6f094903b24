"""Logs, each client's use, and users' text in both."""

import contextlib
import fcntl
import json
import os
import re
import subprocess
import time

import numpy as np
import pytest
from daemon import BIN, Daemon, clean_environment, until

import opmux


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
        until(lambda: "was slow" in daemon.log())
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


def test_each_name_is_a_client_of_its_own_and_is_shown_as_text():
    names = ["张伟", "李娜", "é 100%41", "x" * 64 + "1", "x" * 64 + "2", "\x1b[2J\n\x9b"]
    with Daemon("--log_format=json") as daemon:
        for name in names[1:]:
            daemon.connect(name=name).run("neg", 1)
        environment = daemon.environment() | {"OPMUX_CLIENT_NAME": names[0]}
        subprocess.check_output([BIN / "opmux", "run", "neg", "1"], env=environment)
        with pytest.raises(opmux.NotFound):
            daemon.connect(name=names[0]).run("é.x")
        shown = {each.name for each in daemon.connect().stats().clients}
        assert shown == {*names[:-1], r"\x1b[2J\n\xc2\x9b"}
        assert "é.x" in until(lambda: "张伟" in daemon.log() and daemon.log())
        with pytest.raises(opmux.InvalidArgument, match="512 bytes"):
            daemon.connect(name="x" * 513).run("neg", 1)


def test_users_text_cannot_control_a_terminal(own_daemon):
    text, mux = "é\x1b[2J\nforged\x9b\u202e", own_daemon.connect()
    mux.register("test.loud", lambda x: -x, np.ones(1), doc=text, deprecation=text)
    batch = {
        "inputs": [{"name": "x", "dtype": "DTYPE_F64", "shape": [1], "floats": [1]}],
        "ops": [
            {"op": "test.loud", "inputs": ["x"], "outputs": [text]},
            {"op": text, "inputs": ["x"], "outputs": ["y"]},
        ],
    }
    (file := own_daemon.folder / "batch.json").write_text(json.dumps(batch))
    with pytest.warns(FutureWarning) as warned:
        mux.run("test.loud", np.ones(1))
    outputs = [str(warned[0].message)]
    for words in ["ops"], ["ops", "test.loud"], ["batch", file]:
        done = subprocess.run(
            [BIN / "opmux", *words], capture_output=True, text=True, env=own_daemon.environment()
        )
        outputs.append(done.stdout + done.stderr)
    for output in outputs:
        assert r"é\x1b[2J\nforged" in output
        assert not re.search("[\x1b\x9b\u202e]|\nforged", output)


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
