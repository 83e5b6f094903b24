"""Runs a prepared batch again with almost no work: its request and reply have a known layout."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from opmux import errors
from opmux._core import tree
from opmux._core.dtypes import BY_CODE, STORAGE
from opmux._core.tensors import export
from opmux._graph.call import Call, Given, Output
from opmux._transport import link, wire
from opmux._transport.batch import Flight
from opmux._transport.connection import Connection
from opmux._transport.link import HEADER
from opmux._transport.local_channel import ReplyForm
from opmux.v1 import opmux_pb2 as pb


def _ends_of_results(response: pb.ExecuteBatchResponse, reply: bytes) -> Iterator[int]:
    """The results come first in the reply's one field, and each ends with its elements."""
    end = wire.read_varint(reply, 1)[1]
    for _ in response.results:
        length, end = wire.read_varint(reply, end + 1)
        end += length
        yield end


def _assembler(call: Call, positions: list[int]) -> Callable[[list[Any]], Any] | None:
    """Makes the call's result of the tensors in the reply. None if that is the only one itself."""
    lone = type(call.result[2]) is Output and call.result == (None, None, Output(0))
    if lone and call.out is None and positions == [0]:
        return None
    in_order = tuple((None, None, Output(each)) for each in positions)
    flat = call.result[0] is tuple and all(type(each[2]) is Output for each in call.result[2])
    if flat and call.out is None and call.result[2] == in_order:
        return tuple
    result, out = call.result, call.out  # The call itself would keep its arguments alive.

    def assemble(tensors: list[Any]) -> Any:
        def fill(leaf: Output | Given) -> Any:
            if isinstance(leaf, Given):
                return leaf.value
            tensor = tensors[positions.index(leaf.position)]
            return leaf.finish(tensor) if leaf.finish else tensor

        return tree.rebuild(result, fill) if out is None else out

    return assemble


class Replay:
    """Immutable."""

    @classmethod
    def of(cls, flight: Flight) -> "Replay | None":
        """For a flight of one call that has just succeeded and has a handle, and that copied
        nothing into a tensor of the user's. Its request leaves the shared tensors where they were.
        """
        response, batch = flight.response, flight.batch
        if flight.by_handle is None or response is None or response.warnings or response.steps:
            return None
        if not all(tensor.array.dtype.isnative for _, tensor in batch.inputs):
            return None
        if batch.copied_back or len(batch.outputs) > 64:
            return None
        return cls(flight, response, *flight.by_handle)

    def __init__(
        self, flight: Flight, response: pb.ExecuteBatchResponse, heading: bytes, reply: bytes
    ) -> None:
        batch, field = flight.batch, pb.ExecutePreparedRequest.DATA_FIELD_NUMBER
        self._handles = batch.handles
        # The frame's header and the request's parts; and where each tensor's elements go in that.
        self.template, self.slots = [b"", heading], []
        for tensor in [each for each in flight.in_message if each.array.size]:
            self.slots.append((len(self.template), tensor))
            self.template[-1] += wire.opening(field, tensor.array.nbytes)
            self.template += b"", b""
        size = sum(map(len, self.template)) + sum(each.array.nbytes for _, each in self.slots)
        self.template[0] = link.header("ExecutePrepared", size, None)
        self._size, self._torch = len(reply), batch.calls[0].arguments.torch
        self._results, start = [], 0
        for result, end in zip(response.results, _ends_of_results(response, reply), strict=True):
            dtype, at = BY_CODE[result.tensor.dtype], end - len(result.tensor.data)
            shape, plain = tuple(result.tensor.shape), dtype != "bf16" and not self._torch
            self._results.append(
                (reply[start:at], start, shape, STORAGE[dtype], at, plain or dtype)
            )
            start = end
        self._tail = reply[start:]
        outputs = [*(output for output, _ in flight.rooms), *flight.others]
        self._assemble = _assembler(batch.calls[0], [each.position for each in outputs])
        self._whole = HEADER.pack(len(reply), 0, 0, 0), b"", HEADER.size + len(reply)
        self._only: tuple[ReplyForm, Any, Any, Any] | None = None  # For a reply with one tensor.
        if len(self._results) == 1:
            before, _, shape, storage, _, kind = self._results[0]
            self._only = (self._whole[0] + before, self._tail, self._whole[2]), shape, storage, kind

    def parts(self) -> list[bytes]:
        """With what its tensors hold now."""
        parts = self.template.copy()
        for slot, tensor in self.slots:
            parts[slot] = tensor.array.tobytes()
        return parts

    def run(self, connection: Connection, parts: list[bytes], timeout: float | None) -> Any:
        """Sends the filled template. NotImplemented if the call must be made the long way."""
        try:
            if timeout is not None or (local := connection.local) is None:
                return self.result(connection.call("ExecutePrepared", b"".join(parts[1:]), timeout))
            if self._only is None:
                other = local.repeat(b"".join(parts), self._whole, room := bytearray(self._size))
                return self.result(room if other is None else other)
            form, shape, storage, dtype = self._only
            array = np.empty(shape, storage)
            if (reply := local.repeat(b"".join(parts), form, array)) is not None:
                return self.result(reply)
        except (errors.Unavailable, link.NoLocalCalls):
            return NotImplemented
        tensor = array if dtype is True else export(array, dtype, self._torch)
        return tensor if self._assemble is None else self._assemble([tensor])

    def result(self, reply: bytes | bytearray, in_rooms: Iterable[Any] = ()) -> Any:
        """NotImplemented if nothing ran, and the whole batch must be sent. It raises a failure."""
        if len(reply) != self._size or self._tail and not reply.endswith(self._tail):
            return self._otherwise(bytes(reply))
        tensors = [*in_rooms]
        for before, start, shape, storage, at, dtype in self._results:
            if not reply.startswith(before, start):
                return self._otherwise(bytes(reply))
            array = np.ndarray(shape, storage, reply, at).copy()
            tensors.append(array if dtype is True else export(array, dtype, self._torch))
        return tensors[0] if self._assemble is None else self._assemble(tensors)

    def _otherwise(self, reply: bytes) -> Any:
        response = pb.ExecutePreparedResponse.FromString(reply)
        if response.unknown_handle and self._handles is not None:
            self._handles.kept = None
            return NotImplemented
        failed = next((each.error for each in response.batch.results if each.error.code), None)
        if failed is None:
            raise errors.Internal("the daemon's reply to a prepared call has changed its form")
        raise errors.from_status(failed.code, failed.message)
