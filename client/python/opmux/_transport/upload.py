"""Sends a package over one LoadModel call, in pieces. It blocks."""

import contextlib
import queue
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from opmux import errors
from opmux._core.tensors import Array
from opmux._memory.region import Attachment, Region
from opmux._transport import wire
from opmux._transport.connection import Connection
from opmux._transport.package import Package
from opmux.v1 import opmux_pb2 as pb

_MOST_AHEAD = 4
_SHARED_PIECE_BYTES = 4 << 20


class _Upload:
    def __init__(self, connection: Connection, timeout: float | None) -> None:
        self._connection = connection
        self._requests: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._call = connection.stream("LoadModel", iter(self._requests.get, None), timeout)
        self._unanswered = self._sent = self._piece = 0
        self._answer = pb.LoadModelResponse()
        self._staging: tuple[Region, Attachment] | None = None

    def close(self) -> None:
        self._requests.put(None)
        if self._unanswered:
            self._call.cancel()
        else:  # The call has ended for the daemon too when this returns.
            with contextlib.suppress(errors.Error):
                next(self._call, None)
        if self._staging is not None:
            self._staging[0].close()

    def run(self, package: Package, update: bool) -> pb.LoadModelResponse:
        self._send(pb.LoadModelRequest(header=package.header(update)).SerializeToString())
        self._wait(0)
        arrays: list[Array] = []
        if package.onnx is not None and not update:
            self._send_bytes([package.onnx.model])
            arrays = list(map(package.onnx.external_data, self._answer.external_data))
        self._send_bytes([*arrays, *(each.array for each in package.weights.values())])
        return self._answer

    def _send(self, request: bytes) -> None:
        self._requests.put(request)
        self._unanswered += 1
        self._wait(_MOST_AHEAD - 1)

    def _wait(self, most: int) -> None:
        while self._unanswered > most:
            if (reply := next(self._call, None)) is None:
                raise errors.Unavailable("the daemon ended the call")
            self._answer = pb.LoadModelResponse.FromString(reply)
            if (error := self._answer.error).code:
                raise errors.from_status(error.code, error.message, error.nothing_ran)
            self._unanswered -= 1

    def _send_bytes(self, arrays: list[Array]) -> None:
        total = sum(each.nbytes for each in arrays)
        if total >= _SHARED_PIECE_BYTES and self._connection.socket and self._staging is None:
            # A fresh page costs more than a copy, so the pieces share a small part of the total.
            self._piece = min(total >> 20 << 16, _SHARED_PIECE_BYTES)
            self._staging = _attach(self._connection.socket, _MOST_AHEAD * self._piece)
        if self._staging is None:
            for parts in _pieces(arrays, self._answer.piece_bytes):
                opening = wire.opening(pb.LoadModelRequest.DATA_FIELD_NUMBER, sum(map(len, parts)))
                self._send(b"".join([opening, *(memoryview(each) for each in parts)]))
        else:
            region, attachment = self._staging
            for parts in _pieces(arrays, self._piece):
                # The piece that had this place has been answered.
                offset, size = self._sent % _MOST_AHEAD * self._piece, sum(map(len, parts))
                np.concatenate(parts, out=region.bytes[offset : offset + size])
                span = pb.SharedSpan(region=attachment.id, offset=offset, size=size)
                self._sent += 1
                self._send(pb.LoadModelRequest(shared=span).SerializeToString())
        self._wait(0)


def _attach(socket: str, size: int) -> tuple[Region, Attachment]:
    region, held = Region(size), dict[Region, Attachment]()
    while not region.enter(socket, held, region, probe=False):
        region.attach(socket, 10)
    return region, held[region]


def _pieces(arrays: Iterable[Array], size: int) -> Iterator[list[Any]]:
    """The arrays' bytes in pieces of that size, each as the stretches that it is made of."""
    parts, room = [], size
    for array in arrays:
        rest = array.reshape(-1).view(np.uint8)
        while len(rest):
            parts.append(rest[:room])
            rest, room = rest[room:], room - len(parts[-1])
            if not room:
                yield parts
                parts, room = [], size
    if parts:
        yield parts


def upload(
    connection: Connection, package: Package, timeout: float | None, update: bool = False
) -> pb.LoadModelResponse:
    """With `update`, the package has only a heading and the new weights."""
    try:
        with contextlib.closing(_Upload(connection, timeout)) as call:
            return call.run(package, update)
    except (errors.InvalidArgument, errors.Unimplemented, errors.ResourceExhausted) as error:
        if package.onnx is None:
            raise
        raise type(error)(f"{package.onnx.path}: {error}") from None
