"""Many processes send very large messages at once, at each door, with and without the token."""

import collections
import contextlib
import functools
import http.client
import multiprocessing
import socket
import struct
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import grpc
import numpy as np
from daemon import Daemon
from google.protobuf.wrappers_pb2 import BytesValue
from overload import SLACK_MIB
from senders import GRPC_OPTIONS, batch_of
from trial import Finding, usage

from opmux.v1 import opmux_pb2 as pb

BUDGET_MIB = 256
TOKEN = "a-word-that-only-this-trial-knows"


class Doors(NamedTuple):
    grpc: str
    local: str
    http: str


Send = Callable[[Doors, bytes, str], str]


def name_of(code: int) -> str:
    return next(str(each.name) for each in grpc.StatusCode if each.value[0] == code)


def over_grpc(method: str, doors: Doors, request: bytes, token: str) -> str:
    with grpc.insecure_channel(doors.grpc, GRPC_OPTIONS) as channel:
        call: Any = channel.unary_unary(method)
        try:
            call(request, 60, [("authorization", f"Bearer {token}")])
        except grpc.RpcError as error:
            return str(error.code().name)
    return "OK"


def on_streams(count: int, doors: Doors, request: bytes, token: str) -> str:
    """Beside a watch of the health, as a client that has registered an op keeps."""
    with grpc.insecure_channel(doors.grpc, GRPC_OPTIONS) as channel:
        watch: Any = channel.unary_stream("/grpc.health.v1.Health/Watch")
        watching = watch(b"", 60)
        next(watching)
        call: Any = channel.stream_stream("/opmux.v1.DispatchService/ExecuteStream")
        message = BytesValue(value=request).SerializeToString()  # The request is its first field.
        metadata = [("authorization", f"Bearer {token}")]
        streams = [call(iter([message]), 60, metadata) for _ in range(count)]
        try:
            replies = [pb.ExecuteStreamResponse.FromString(next(each)) for each in streams]
        except grpc.RpcError as error:
            return str(error.code().name)
    return name_of(max(reply.error.code for reply in replies))


def over_local_socket(doors: Doors, request: bytes, token: str) -> str:
    with socket.socket(socket.AF_UNIX) as link, link.makefile("rb") as replies:
        link.settimeout(60)
        link.connect(doors.local)
        link.sendall(f"opmux/1\t\t{token}\n".encode())
        replies.readline()
        link.sendall(struct.pack("<4I", len(request), 0, 1, 0))
        link.sendall(request)
        code = struct.unpack("<4I", replies.read(16))[2]
    return name_of(code)


def over_http(doors: Doors, request: bytes, token: str) -> str:
    """The body is no JSON, which the daemon can tell only once it has all of it."""
    with contextlib.closing(http.client.HTTPConnection(doors.http, timeout=60)) as connection:
        headers = {"Authorization": f"Bearer {token}"}
        connection.request("POST", "/v2/models/any/infer", request, headers)
        return str(connection.getresponse().status)


_BATCH = functools.partial(over_grpc, "/opmux.v1.DispatchService/ExecuteBatch")
_HEALTH = functools.partial(over_grpc, "/grpc.health.v1.Health/Check")
_REFLECTION = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"

# How each is sent, its token, what it may end with, and the most MiB that the daemon may take.
_BOUND, _UNREAD = BUDGET_MIB + SLACK_MIB, 100
_MANY_THREADS = "gRPC, with 32 threads"
_TOO_LARGE = "UNAVAILABLE RESOURCE_EXHAUSTED"
KINDS: dict[str, tuple[Send, str, str, int]] = {
    "gRPC": (_BATCH, TOKEN, "OK UNAVAILABLE", _BOUND),
    _MANY_THREADS: (_BATCH, TOKEN, "OK UNAVAILABLE", _BOUND),
    "gRPC, without the token": (_BATCH, "wrong", "UNAUTHENTICATED", _UNREAD),
    "gRPC streams": (functools.partial(on_streams, 1), TOKEN, "OK UNAVAILABLE", _BOUND),
    "gRPC streams, in pairs": (functools.partial(on_streams, 2), TOKEN, "OK UNAVAILABLE", _BOUND),
    "gRPC's health check": (_HEALTH, "wrong", _TOO_LARGE, _BOUND),
    "gRPC's reflection": (functools.partial(over_grpc, _REFLECTION), "", _TOO_LARGE, _BOUND),
    "Local": (over_local_socket, TOKEN, "OK UNAVAILABLE", _BOUND),
    "Local, without the token": (over_local_socket, "wrong", "UNAUTHENTICATED", _UNREAD),
    "HTTP": (over_http, TOKEN, "400 413 503", _BOUND),
    "HTTP, without the token": (over_http, "wrong", "401", _UNREAD),
}


@functools.cache
def large_request() -> bytes:
    return batch_of("sum", np.ones(100 << 18, np.float32))


def send_during(start: float, end: float, kind: str, doors: Doors) -> list[str]:
    """At least once. All senders wait for the start, so that their messages arrive together."""
    send, token, _, _ = KINDS[kind]
    request = large_request()
    time.sleep(max(start - time.monotonic(), 0))
    endings = [send(doors, request, token)]
    while time.monotonic() < end:
        endings.append(send(doors, request, token))
    return endings


def run(seconds: float, senders: int = 16) -> Iterator[Finding]:
    flags = f"--memory_budget={BUDGET_MIB}MiB", "--http=127.0.0.1:0"
    context = multiprocessing.get_context("spawn")
    with context.Pool(senders, large_request) as pool:
        pool.map(time.sleep, [1] * senders, 1)
        for kind, (_, _, allowed, most_mib) in KINDS.items():
            threads = ["--threads=32"] if kind == _MANY_THREADS else []
            with Daemon(*flags, *threads, token=TOKEN) as daemon:
                doors = Doors(daemon.address, daemon.socket, daemon.url("HTTP").split("/")[2])
                with daemon.connect(memory_socket="").stream() as stream:
                    kept, start = stream.keep(np.arange(3)), time.monotonic() + 0.2
                    jobs = [(start, start + seconds, kind, doors)] * senders
                    results = pool.starmap(send_during, jobs, 1)
                    unharmed = stream.run("sum", kept) == 3
                resident = usage(daemon)["VmHWM"]
            endings = collections.Counter(each for one in results for each in one)
            listed = ", ".join(f"{count:,} {ending}" for ending, count in endings.most_common())
            yield Finding(
                f"{kind}: within {most_mib} MiB, and another's stream goes on",
                f"{listed}; {resident} MiB at most",
                set(endings) <= set(allowed.split()) and resident <= most_mib and bool(unharmed),
            )
