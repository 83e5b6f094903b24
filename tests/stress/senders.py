"""Sends one prebuilt call of a model again and again, through each door, at little cost.

Each sender gives "answered", "refused" for what may be sent again, or else the error.
"""

import asyncio
import json
import struct
from collections.abc import Awaitable, Callable
from typing import Any

import grpc
from daemon import Daemon

from opmux.v1 import opmux_pb2 as pb

GRPC_OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]

Sender = Callable[[], Awaitable[str]]
_Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]


def batch_of(model: str, x: Any) -> bytes:
    request = pb.ExecuteBatchRequest()
    request.inputs.add(name="x", dtype=pb.DTYPE_F32, shape=x.shape, data=x.tobytes())
    request.ops.add(op=model, inputs=["x"], outputs=["y"])
    return request.SerializeToString()


def _verdict(reply: bytes) -> str:
    return pb.ExecuteBatchResponse.FromString(reply).results[0].error.message or "answered"


def over_grpc(daemon: Daemon, model: str, x: Any) -> Sender:
    channels = [grpc.aio.insecure_channel(daemon.address, GRPC_OPTIONS) for _ in range(2)]
    methods: list[Any] = [
        each.unary_unary("/opmux.v1.DispatchService/ExecuteBatch") for each in channels
    ]
    request = batch_of(model, x)

    async def send() -> str:
        methods.reverse()
        try:
            return _verdict(await methods[0](request))
        except grpc.aio.AioRpcError as error:
            refused = error.code() is grpc.StatusCode.UNAVAILABLE and error.trailing_metadata()
            return "refused" if refused else str(error.details())

    return send


def _pooled(
    connect: Callable[[], Awaitable[_Stream]],
    request: bytes,
    read: Callable[[asyncio.StreamReader], Awaitable[str]],
) -> Sender:
    """Each call under way has a connection to itself."""
    idle: list[_Stream] = []

    async def send() -> str:
        try:
            reader, writer = stream = idle.pop() if idle else await connect()
            writer.write(memoryview(request))
            verdict = await read(reader)
        except (OSError, EOFError) as error:
            return repr(error)
        idle.append(stream)
        return verdict

    return send


def over_local_socket(daemon: Daemon, model: str, x: Any) -> Sender:
    body = batch_of(model, x)

    async def connect() -> _Stream:
        reader, writer = await asyncio.open_unix_connection(daemon.socket)
        writer.write(b"opmux/1\tflood\t\n")
        await reader.readline()
        return reader, writer

    async def read(reader: asyncio.StreamReader) -> str:
        size, _, code, nothing_ran = struct.unpack("<4I", await reader.readexactly(16))
        reply = await reader.readexactly(size)
        return "refused" if nothing_ran else reply.decode() if code else _verdict(reply)

    return _pooled(connect, struct.pack("<4I", len(body), 0, 1, 0) + body, read)


def over_http(daemon: Daemon, model: str, x: Any) -> Sender:
    binary = {"binary_data_size": x.nbytes}
    tensor = {"name": "x", "datatype": "FP32", "shape": x.shape, "parameters": binary}
    text = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}})
    head = (
        f"POST /v2/models/{model}/infer HTTP/1.1\r\nopmux-client: flood\r\n"
        f"Content-Length: {len(text) + x.nbytes}\r\n"
        f"Inference-Header-Content-Length: {len(text)}\r\n\r\n"
    )
    host, port = daemon.url("HTTP").removeprefix("http://").split(":")

    async def read(reader: asyncio.StreamReader) -> str:
        words = (await reader.readuntil(b"\r\n\r\n")).split()
        reply = await reader.readexactly(int(words[words.index(b"Content-Length:") + 1]))
        return {b"200": "answered", b"503": "refused"}.get(words[1]) or reply.decode()

    request = (head + text).encode() + x.tobytes()
    return _pooled(lambda: asyncio.open_connection(host, int(port)), request, read)


DOORS = {"gRPC": over_grpc, "Local": over_local_socket, "HTTP": over_http}
