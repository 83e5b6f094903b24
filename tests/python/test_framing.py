"""The local socket's framing as docs/local-calls.md has it, from a client that is written here."""

import re
import signal
import socket
import struct
import time

import numpy as np
import pytest
from daemon import ROOT, SANITIZED, Daemon, until

from opmux.v1 import opmux_pb2 as pb

pytestmark = pytest.mark.local

BATCH, STREAM, HEALTH, CANCEL = 1, 3, 10, 11


class Raw:
    def __init__(self, daemon, greeting=b"opmux/1\traw\t\n"):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(20)
        self.socket.connect(daemon.socket)
        for part in (greeting[:3], greeting[3:]):
            self.socket.sendall(part)
            time.sleep(0.002)
        self.file = self.socket.makefile("rb")
        self.answer = self.file.readline().decode()

    def send(self, method, body=b"", number=0, timeout=0, size=None):
        size = len(body) if size is None else size
        self.socket.sendall(struct.pack("<4I", size, number, method, timeout) + body)

    def receive(self):
        size, number, code, _ = struct.unpack("<4I", self.file.read(16))
        return number, code, self.file.read(size)

    def close(self):
        self.file.close()
        self.socket.close()


def negation(floats):
    x = pb.Tensor(name="x", dtype=pb.DTYPE_F32, shape=[floats], data=bytes(4 * floats))
    request = pb.ExecuteBatchRequest(inputs=[x], ops=[{"op": "neg", "inputs": "x", "outputs": "y"}])
    return request.SerializeToString()


def slow():
    request = pb.ExecuteBatchRequest()
    request.inputs.add(name="a", dtype=pb.DTYPE_F32, shape=[1, 1], floats=[0])
    request.ops.add(op="expand", inputs="a", outputs=["x0"]).attrs.update({"shape": [700, 700]})
    for i in range(3000):
        request.ops.add(op="matmul", inputs=[f"x{i}", "x0"], outputs=[f"x{i + 1}"])
    return request.SerializeToString()


def test_the_client_in_the_manual_runs(python):
    text = (ROOT / "docs/local-calls.md").read_text()
    assert python(re.findall(r"```python\n(.*?)```", text, re.S)[-1]) == "[-1.0, -2.0]\n"


@pytest.mark.parametrize(
    "greeting", [b"opmux/2\ta\t\n", b"opmux/1\n", b"opmux/1\t\t\nmore", b"o" * 5000]
)
def test_a_wrong_greeting_is_told_the_right_one(daemon, greeting):
    assert Raw(daemon, greeting).answer.startswith("error send one line with opmux/1")


def test_a_refused_request_leaves_the_connection_good():
    with Daemon("--max_message=1MiB") as daemon:
        raw = Raw(daemon)
        for method, body, code in [
            (99, b"abc", 12),
            (BATCH, b"\xff", 3),
            (BATCH, bytes(3 << 20), 8),
        ]:
            raw.send(method, body, 7)
            assert raw.receive()[:2] == (7, code)
        raw.send(BATCH, negation(100_000), 8)
        assert raw.receive()[:2] == (8, 0)


def test_without_the_token_only_health_is_answered(tmp_path):
    (tmp_path / "token").write_text("secret")
    with Daemon(f"--token_file={tmp_path}/token") as daemon:
        for token, code in [(b"", 16), (b"secreT", 16), (b"secret", 0)]:
            for method in range(1, 10) if code else [BATCH]:
                raw = Raw(daemon, b"opmux/1\t\t%b\n" % token)
                raw.send(HEALTH)
                raw.send(method, negation(1))
                assert [raw.receive()[1] for _ in range(2)] == [0, code]
        assert "UNAUTHENTICATED" in daemon.log() and "secre" not in daemon.log()


def test_a_call_ends_by_its_timeout_a_cancel_or_the_end_of_its_connection(own_daemon):
    raw, mux = Raw(own_daemon), own_daemon.connect()
    raw.send(BATCH, slow(), 1, timeout=50)
    assert raw.receive()[:2] == (1, 4)
    raw.send(BATCH, slow(), 2)
    raw.send(BATCH, negation(1), 3)
    assert raw.receive()[:2] == (3, 0)
    raw.send(CANCEL, number=2)
    assert raw.receive()[:2] == (2, 1)
    raw.send(BATCH, slow())
    until(lambda: mux.stats().devices[0].memory_used_bytes > 1 << 20)
    raw.close()
    until(lambda: mux.stats().devices[0].memory_used_bytes < 1 << 20)


def test_a_client_that_stalls_is_the_only_one_affected():
    with Daemon("--keepalive=2s", "--max_message=8MiB", "--memory_budget=40MiB") as daemon:
        half, huge, deaf, idle = (Raw(daemon) for _ in range(4))
        half.send(BATCH, bytes(1 << 20), size=8 << 20)
        huge.send(BATCH, size=2**32 - 1)
        assert huge.receive()[1] == 8
        deaf.socket.settimeout(0.3)
        with pytest.raises(TimeoutError):
            for _ in range(100_000):
                deaf.send(BATCH, negation(2000))
        other = Raw(daemon)
        other.send(BATCH, negation(1 << 20))  # It needs the room that the half frame holds.
        assert other.receive()[1] == 0 and half.file.read() == b""
        mux = daemon.connect()
        assert mux.run("neg", np.ones(1)) == -1
        until(lambda: mux.stats().devices[0].memory_used_bytes < 1 << 20)
        assert (SANITIZED or daemon.resident_mib() < 120) and huge.file.read() == b""
        idle.send(HEALTH)
        assert idle.receive()[1] == 0


def test_local_connections_count_against_the_cap():
    with Daemon("--max_connections=2") as daemon:
        first, _, third = (Raw(daemon) for _ in range(3))
        assert (first.answer, third.answer[:5]) == ("ok\n", "busy ")
        first.close()
        until(lambda: Raw(daemon).answer == first.answer)


def test_the_drain_ends_streams_and_sends_every_accepted_reply(own_daemon):
    stream, raw = Raw(own_daemon), Raw(own_daemon)
    stream.send(STREAM)
    assert stream.receive()[1] == 0
    raw.send(BATCH, negation(4 << 20), 1)
    raw.file.peek(1)
    own_daemon.process.send_signal(signal.SIGTERM)
    assert stream.receive()[1] == 14 and stream.file.read() == b""
    time.sleep(0.2)
    number, code, body = raw.receive()
    assert (number, code, len(body) >> 20, own_daemon.process.wait()) == (1, 0, 16, 0)
