"""The HTTP door, as curl and careless clients use it."""

import contextlib
import json
import random
import socket
import subprocess
import time

import numpy as np
import pytest
from daemon import Daemon, until
from served import Served, as_json, read_reply
from stacks import PATIENT, queued

ECHO = "/v2/models/echo_FP32/infer"
BODY = json.dumps(as_json()).encode()


def head(length, *fields, path=ECHO):
    return "\r\n".join(
        [f"POST {path} HTTP/1.1", f"Content-Length: {length}", *fields, "", ""]
    ).encode()


def elements(reply):
    status, body = reply
    assert status == 200, body
    return body["outputs"][0]["data"]


def curl(*arguments):
    command = ["curl", "--silent", "--fail", "--noproxy", "*", *arguments]
    return json.loads(subprocess.check_output(command))


def test_curl_reads_health_and_calls_a_model(served, tmp_path):
    assert curl(f"{served.http}/v2/health/ready") == {"ready": True}
    assert curl(f"{served.http}/v2/health/live?probe=1") == {"live": True}
    assert served.ask("HEAD", "/v2/health/ready") == (200, None)
    count = 400_000  # curl asks before it sends this much.
    text = json.dumps(as_json(shape=[1, count], data=list(range(count))), indent=1)
    (tmp_path / "body").write_text("\ufeff" + text, newline="\r\n")
    for more in [], ["-H", "Transfer-Encoding: chunked"], ["--http1.0"]:
        reply = curl(served.http + ECHO, "--data-binary", f"@{tmp_path}/body", *more)
        assert reply["outputs"][0]["data"] == list(range(count))


def test_it_listens_on_a_unix_socket_and_not_beyond_loopback():
    with Daemon() as first, Daemon(f"--http=unix:{first.folder}/http"):
        assert curl("--unix-socket", first.folder / "http", "http://opmux/v2")["name"] == "opmux"
        assert "HTTP on" not in first.log()
    with pytest.raises(RuntimeError, match="--http: 0.0.0.0:0 is beyond loopback"):
        Daemon("--http=0.0.0.0:0")


def test_members_may_come_in_any_order_and_data_may_nest(served):
    body = '{"x": {"y": {"data": 1}}, "inputs": [{"data" : [[1, 2e0], [-0.5, 4]], "shape": [2, 2],'
    body += '"datatype": "FP32", "name": "x", "parameters": null}], "id": "\\u00e9\\n"}'
    reply = served.ask("POST", ECHO, body)
    assert elements(reply) == [1, -0.5, 2, 4] and reply[1]["id"] == "é\n"


@pytest.mark.parametrize(
    "body, words",
    [
        (b"", "malformed at byte 0"),
        (BODY[:-9], "malformed at byte"),
        (BODY + b"\0x", "must not be followed"),
        (BODY.replace(b'"x"', b'"\xff"'), "encoding"),
        (b"[]", "must be a JSON object"),
        (b"[" * 100_000, "more than 32 deep"),
        (b'{"a": [' + b"0," * 100_000 + b"0]}", "at most 1 MiB"),
        ({"inputs": {}}, '"inputs" must be a list'),
        ({"inputs": [3]}, "input 0: it must be a JSON object"),
        ({"inputs": [{"name": "x"}]}, '"datatype" is missing'),
        (as_json("float32"), 'its datatype is "float32"'),
        (as_json(shape=[1.5]), "only integers"),
        (as_json(shape=[-1, 2]), "negative"),
        (as_json(shape=[1 << 25, 1 << 25]), "but its data has 2"),
        (as_json(data=[1]), "has 2 elements, but its data has 1"),
        (as_json(data=[1, 2, 3]), "has 2 elements, but its data has 3"),
        (as_json(data=[1, "2"]), "element 1 is no number"),
        (as_json(data=[1, None]), "element 1 is no number"),
        (as_json(data=[1, 1e60]), "does not fit FP32"),
        (as_json("INT8", data=[1, 128]), "128, which does not fit INT8"),
        (as_json("INT64", data=[1, 2**63]), "does not fit INT64"),
        (as_json("INT64", data=[1, 2.5]), "2.5 and not written as an integer"),
        (as_json(parameters={"binary_data_size": 8}), "either"),
        (as_json() | {"id": "x" * 5000}, "an id may have"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_bad_json_is_refused_with_its_cause(served, body, words):
    status, reply = served.ask("POST", ECHO, body)
    assert status == 400 and words in reply["error"]


def binary_request(size=8):
    given = {
        "name": "x",
        "datatype": "FP32",
        "shape": [1, 2],
        "parameters": {"binary_data_size": size},
    }
    return json.dumps({"inputs": [given]}).encode()


@pytest.mark.parametrize(
    "size, sent, length, words",
    [
        (4, 4, None, "takes 8 bytes, but binary_data_size has 4"),
        (8, 5, None, "the rest of the body has 5"),
        (8, 11, None, "3 bytes beyond"),
        (8, 8, "9999", "Inference-Header-Content-Length is 9999"),
        (8, 8, "-1", "is no size"),
        (8, 8, "20", "malformed at byte 20"),
    ],
)
def test_a_wrong_binary_length_is_refused(served, size, sent, length, words):
    text = binary_request(size)
    headers = {"Inference-Header-Content-Length": length or str(len(text))}
    status, reply = served.ask("POST", ECHO, text + bytes(sent), headers)
    assert status == 400 and words in reply["error"]


@pytest.mark.parametrize(
    "sent, status, words",
    [
        (head(len(BODY) + 5) + BODY, 400, f"ended after {len(BODY)} bytes of its body"),
        (head(1 << 40), 413, "--max_message"),
        (head("1e3"), 400, "Content-Length"),
        (head(3, "Content-Length: 4") + b"abcd", 400, "Content-Length"),
        (head(0, "Long: " + "x" * 20_000), 413, "16 KiB"),
        (head(1, "Content-Encoding: gzip") + b"x", 501, "gzip"),
        (head(0, path="/v2/models/a/generate"), 501, "POST /v2/models/a/generate"),
        (b"GET /v2 HTTP/1.1\r\nTransfer-Encoding: gzip\r\n\r\n", 501, "Transfer-Encoding"),
        (head(70_000, path="/v2/repository/index"), 413, "may have 64 KiB"),
        (head(0, path="http://opmux/v2/models/a/infer"), 400, "JSON"),
        (head(0, path="/predict"), 404, "under /v2"),
        (b"POST /v2/models/\xff/infer HTTP/1.1\r\nContent-Length: 2\r\n\r\n{}", 404, "no model"),
        (f"GET {ECHO} HTTP/1.1\r\n\r\n".encode(), 405, "takes POST"),
        (b"\x16\x03\x01\x02\x00", 400, "no HTTP request"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_bad_request_gets_an_error_before_the_connection_ends(served, sent, status, words):
    with served.open_socket() as connection:
        connection.sendall(sent)
        connection.shutdown(socket.SHUT_WR)
        got, reply = read_reply(connection)
    assert got == status and words in reply["error"]


def test_requests_may_come_byte_by_byte_or_back_to_back(served):
    request = head(len(BODY)) + BODY
    with served.open_socket() as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in request:
            connection.send(bytes([byte]))
        assert elements(read_reply(connection)) == [1, 2]
        connection.sendall((request + b"\r\n") * 20)
        connection.shutdown(socket.SHUT_WR)
        assert connection.makefile("rb").read().count(b'"data":[1.0,2.0]') == 20


def test_slow_senders_harm_nobody_and_are_told(repository):
    flags = "--max_message=8MiB", "--memory_budget=64MiB"
    with Served(repository, *flags) as daemon, contextlib.ExitStack() as stack:
        starts = [b"", b"POST /v2", *[head(8 << 20) + b"{"] * 50]
        starts += [head(8 << 20) + b" " * 100_000] * 2  # These take all the room for large ones.
        slow = [stack.enter_context(daemon.open_socket()) for _ in starts]
        for connection, start in zip(slow, starts, strict=True):
            connection.sendall(start)
        assert elements(daemon.ask("POST", ECHO, BODY)) == [1, 2]
        assert elements(daemon.ask("POST", ECHO, BODY + b" " * (4 << 20))) == [1, 2]
        assert slow[0].recv(1) == b""
        replies = [read_reply(connection) for connection in slow[1:]]
        assert all(status == 408 and "too slowly" in body["error"] for status, body in replies)
        assert (
            "after 1 bytes of its body, whose Content-Length is 8388608" in replies[1][1]["error"]
        )


def test_chunked_bodies_take_only_the_room_that_they_need(repository):
    start = f"POST {ECHO} HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n".encode()
    with (
        Served(repository, "--memory_budget=64MiB") as daemon,
        daemon.open_socket() as first,
        daemon.open_socket() as second,
    ):
        for sent in (
            start,
            *[b"%x\r\n%b\r\n" % (len(x), x) for x in (BODY, *[b" " * 50_000] * 10)],
            b"0\r\n\r\n",
        ):
            first.sendall(sent), second.sendall(sent), time.sleep(0.2)
        assert elements(read_reply(first)) == elements(read_reply(second)) == [1, 2]


def test_a_client_that_leaves_or_does_not_read_is_let_go(repository):
    with Served(repository, *PATIENT) as daemon, daemon.connect() as mux:
        with daemon.open_socket() as connection:
            connection.sendall(head(len(BODY)) + BODY)
            until(lambda: queued(mux) == 1)
        until(lambda: queued(mux) == 0)
        assert not mux.stats().models
    with Served(repository, "--keepalive=1s") as daemon, daemon.connect() as mux:
        body = json.dumps(as_json(shape=[1, 2 << 20], data=[0.1] * (2 << 20))).encode()
        with daemon.open_socket() as connection:
            connection.sendall(head(len(body)) + body)
            connection.recv(1)
            assert mux.stats().devices[0].memory_used_bytes > 30 << 20
            until(lambda: mux.stats().devices[0].memory_used_bytes < 2 << 20)


def test_idle_connections_make_way_at_the_cap(repository):
    with Served(repository, "--max_connections=4") as daemon, contextlib.ExitStack() as stack:
        for _ in range(4):
            connection = stack.enter_context(daemon.open_socket())
            connection.sendall(head(len(BODY)) + BODY)
            read_reply(connection)
        assert daemon.ask("POST", ECHO, BODY)[0] == 503
        until(lambda: daemon.ask("POST", ECHO, BODY)[0] == 200)


def test_a_changed_byte_never_draws_an_internal_error(served):
    draw, text = random.Random(0), binary_request()
    binary = head(len(text) + 8, f"Inference-Header-Content-Length: {len(text)}") + text
    requests = head(len(BODY)) + BODY, binary + np.float32([1, 2]).tobytes()
    statuses = set()
    for _ in range(3000):
        request = bytearray(draw.choice(requests))
        request[draw.randrange(len(request))] = draw.choice(b'\0\xff\r\n "[]{},:-.019e')
        with served.open_socket() as connection:
            connection.sendall(request)
            connection.shutdown(socket.SHUT_WR)
            statuses.add(read_reply(connection)[0])
    assert {200, 400, 404} <= statuses <= {200, 400, 404, 405, 501}
