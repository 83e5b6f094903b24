"""Calls as one request, and its reply as their results."""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from opmux import errors
from opmux._core.dtypes import BY_CODE, STORAGE, Type
from opmux._core.overlap import overlap
from opmux._core.tensors import (
    Array,
    Kept,
    Tensor,
    adapt,
    address_of,
    export,
    mark_changed,
)
from opmux._graph.call import Call
from opmux._graph.trace import Callee
from opmux._memory.arena import ARENA, Place
from opmux._memory.region import Region
from opmux._transport import wire
from opmux._transport.handle import Handle, Handles
from opmux.v1 import opmux_pb2 as pb

# From here on, a copy through shared memory is quicker than the message.
_WORTH_SHARING = 16 << 10

# The same for the result of a repeated call, which is read from the socket straight into its array.
_WORTH_A_GUESS = 128 << 10


class _Output(NamedTuple):
    name: str
    call: int
    position: int
    type: Type | None
    target: Tensor | Kept | None


def _shared_bytes(
    inputs: Iterable[tuple[str, Tensor, Place]],
    outputs: Iterable[tuple[_Output, Place]],
    ids: Mapping[Region, int],
) -> list[bytes]:
    return [
        wire.shared_input(name, tensor.dtype, tensor.shape, ids[region], offset, size)
        for name, tensor, (region, offset, size, _) in inputs
    ] + [
        wire.shared_output(output.name, ids[region], offset, size)
        for output, (region, offset, size, _) in outputs
    ]


def _check_updates(calls: Sequence[Call]) -> None:
    """The daemon reads all inputs before it writes, so an update must not be one's to see."""
    written: list[Array] = []
    read: list[Array] = []
    for call in calls:
        updated = {id(each): each.array for each in call.updated if isinstance(each, Tensor)}
        written += updated.values()
        others = {id(each): each for each in call.inputs if id(each) not in updated}
        read += [each.array for each in others.values() if isinstance(each, Tensor)]
    if overlap(written, read):
        raise errors.InvalidArgument(
            "a tensor that changes in place has the same memory as another of this call, or of "
            "another item of this map; pass a copy of one, or make separate calls"
        )


class Batch:
    """What stays the same when the calls are sent again. Tensors in shared memory are resident.

    `sharing` is the socket that takes shared memory, if there is one. A `blocking` batch is
    answered before its caller goes on. Only such a batch reads an earlier
    result where it lies, since the user may treat that as any other array.
    """

    def __init__(
        self,
        calls: Sequence[Call],
        options: bytes,
        sharing: str,
        blocking: bool,
        stream: object = None,
    ) -> None:
        if any(call.updated for call in calls):
            _check_updates(calls)
        self.calls = calls
        self.sharing, self.blocking = sharing, blocking
        self.callees = {call.callee for call in calls if call.callee}
        self.named = [callee for callee in self.callees if callee.version is not None]
        self.resident_inputs: list[tuple[str, Tensor, Place]] = []
        self.resident_outputs: list[tuple[_Output, Place]] = []
        self.inputs: list[tuple[str, Tensor]] = []
        self.outputs: list[_Output] = []
        self.options, self._stream = options, stream
        self._names: dict[int, str] = {}
        self._ops = [
            (
                call.callee,
                tuple([self._add_input(tensor) for tensor in call.inputs]),
                tuple([self._add_output(i, call, k) for k in range(len(call.types))]),
            )
            for i, call in enumerate(calls)
            if call.callee
        ]
        self.written = {place.region for _, place in self.resident_outputs}
        self.regions = self.written.union([place.region for *_, place in self.resident_inputs])
        self.overwrites_inputs = bool(self.written) and self._overwrites_inputs()
        self.copied_back = [
            out.target.array for out in self.outputs if isinstance(out.target, Tensor)
        ]
        if self.copied_back and len(self.copied_back) + len(self.resident_outputs) > 1:
            resident: list[Any] = [output.target for output, _ in self.resident_outputs]
            if overlap(self.copied_back, [target.array for target in resident]):
                raise errors.InvalidArgument("two results would be written to the same memory")
        self.torch_targets = [
            target.source
            for call in calls
            for target in call.targets
            if isinstance(target, Tensor) and target.torch
        ]
        self._encoded: tuple[Any, bytes] = None, b""
        self.handles: Handles | None = None  # Set for a batch that will be sent again and again.
        self.moves = False  # Whether other batches share its handles, with their tensors elsewhere.

    def form(self) -> Any:
        """Equal for two batches that differ only in their elements, and in where those lie."""
        return (
            self.options,
            self.sharing,
            *self._ops,
            *[(name, each.dtype, each.shape) for name, each in self.inputs],
            *[(name, each.dtype, each.shape, None) for name, each, _ in self.resident_inputs],
            *[(each.name, each.type) for each in self.outputs],
            *[
                (out.name, getattr(out.target, "dtype", ""), getattr(out.target, "shape", ()))
                for out, _ in self.resident_outputs
            ],
        )

    def _name_of(self, kept: Kept) -> str:
        if kept.owner is not self._stream:
            raise errors.InvalidArgument("a kept tensor works only on the stream that keeps it")
        return kept.name

    def _add_input(self, tensor: Tensor | Kept) -> str:
        if isinstance(tensor, Kept):
            return self._name_of(tensor)
        key = id(tensor.array if tensor.source is None else tensor.source)
        if key not in self._names:
            name = self._names[key] = wire.short_name(2 * len(self._names))
            if self.sharing and (place := ARENA.locate(tensor.array, self.blocking)):
                self.resident_inputs.append((name, tensor, place))
            else:
                self.inputs.append((name, tensor))
        return self._names[key]

    def _add_output(self, index: int, call: Call, position: int) -> str:
        target = call.targets[position]
        count = len(self.outputs) + len(self.resident_outputs)
        name = self._name_of(target) if isinstance(target, Kept) else wire.short_name(2 * count + 1)
        output = _Output(name, index, position, call.types[position], target)
        if self.sharing and isinstance(target, Tensor) and (place := ARENA.locate(target.array)):
            self.resident_outputs.append((output, place))
        else:
            self.outputs.append(output)
        return name

    def key(self, ids: Mapping[Region, int], versions: Mapping[Callee, str]) -> Any:
        """All that the encoded batch depends on, and that can differ between two sendings."""
        return [ids[region] for region in self.regions], versions

    def encode(self, ids: Mapping[Region, int], versions: Mapping[Callee, str]) -> bytes:
        """The resident tensors, the ops and the options."""
        key = self.key(ids, versions)
        known, encoded = self._encoded
        if key != known:
            fields = _shared_bytes(self.resident_inputs, self.resident_outputs, ids)
            fields += [
                wire.op(callee.heading, versions.get(callee, ""), inputs, outputs)
                for callee, inputs, outputs in self._ops
            ]
            encoded = b"".join([*fields, self.options])
            self._encoded = key, encoded
        return encoded

    def _overwrites_inputs(self) -> bool:
        places = [(place, False) for *_, place in self.resident_inputs]
        places += [(place, True) for _, place in self.resident_outputs]
        spans = sorted((at.region.address + at.offset, at.size, writes) for at, writes in places)
        reach = [0, 0]
        for start, size, writes in spans:
            if start < reach[not writes]:
                return True
            reach[writes] = max(reach[writes], start + size)
        return False


class Flight:
    """One sending of a batch, with its retries. It copies the inputs that are not resident."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.regions = set(batch.regions)
        self.written = set(batch.written)
        self.response: pb.ExecuteBatchResponse | None = None
        self.ids: Mapping[Region, int] = {}  # Of its regions, when it was last sent.
        self.by_handle: tuple[bytes, bytes] | None = None  # How a run begins, and its reply.
        self._inline: list[bytes] = []  # Fields of the batch.
        self._data: list[bytes] = []  # The elements among them.
        self.staged: list[tuple[str, Tensor, Place]] = []  # Inputs that it has copied there.
        self.rooms: list[tuple[_Output, Place]] = []
        self.in_message: list[Tensor] = []  # The other inputs that are not resident.
        self._arrays: list[Array] = []  # In those rooms.
        self.others: list[_Output] = []
        for name, tensor in batch.inputs:
            size = tensor.array.nbytes
            if batch.sharing and size >= _WORTH_SHARING:
                array, place = ARENA.empty(tensor.shape, tensor.dtype)
                array[...] = tensor.array
                self.staged.append((name, tensor, place))
                self.regions.add(place.region)
            else:
                heading = wire.inline_input(name, tensor.dtype, tensor.shape, size)
                self._data.append(tensor.tobytes())
                self.in_message.append(tensor)
                self._inline += heading, self._data[-1]
        for output in batch.outputs:
            wanted, keep = output.type, isinstance(output.target, Kept)
            if batch.sharing and wanted and not keep and _size_of(wanted) >= _WORTH_SHARING:
                array, place = ARENA.empty(wanted.shape, wanted.dtype, output.target is None)
                self.rooms.append((output, place))
                self._arrays.append(array)
                self.regions.add(place.region)
                self.written.add(place.region)
            else:
                self.others.append(output)
                self._inline.append(wire.output(output.name, keep))

    @property
    def placed(self) -> bool:
        """Whether it copies any tensor through shared memory."""
        return bool(self.staged or self.rooms)

    def large_results(self) -> list[Type | None]:
        """For a flight of one call: the type of each result that would have been worth a room."""
        types: list[Type | None] = [None] * len(self.batch.calls[0].types)
        if self.batch.sharing and self.others and self.response is not None:
            results = self.response.results[-len(self.others) :]
            for output, result in zip(self.others, results, strict=True):
                if _size_of(found := _type_of(result.tensor)) >= _WORTH_A_GUESS:
                    types[output.position] = found
        return types

    def encode(
        self, ids: Mapping[Region, int], versions: Mapping[Callee, str], more: list[bytes]
    ) -> bytes:
        """The outputs are asked for in this order: resident, given a room, others."""
        shared = _shared_bytes(self.staged, self.rooms, ids) if self.placed else ()
        return b"".join([self.batch.encode(ids, versions), *shared, *self._inline, *more])

    def encode_run(self, handle: Handle, ids: Mapping[Region, int]) -> bytes:
        """An ExecutePreparedRequest: only what differs from one sending to the next."""
        batch, request = self.batch, pb.ExecutePreparedRequest
        fields = [wire.run(handle.token, batch.options)]
        for number, resident, others in (
            (
                (request.INPUTS_FIELD_NUMBER, batch.resident_inputs, self.staged),
                (request.OUTPUTS_FIELD_NUMBER, batch.resident_outputs, self.rooms),
            )
            if self.regions
            else ()
        ):
            moved: list[Any] = [*resident, *others] if batch.moves else [*others]
            for index, (*_, at) in enumerate(moved, 0 if batch.moves else len(resident)):
                fields.append(wire.moved(number, index, ids[at.region], at.offset, at.size))
        for data in filter(None, self._data):
            fields += wire.opening(pb.ExecutePreparedRequest.DATA_FIELD_NUMBER, len(data)), data
        return b"".join(fields)

    def check(
        self, response: pb.ExecuteBatchResponse, by_handle: bool = False
    ) -> dict[int, errors.Error]:
        """The first error of each call that failed."""
        self.response = response
        for text in response.warnings:
            warnings.warn(text, FutureWarning, stacklevel=2)
        # If all went well, the reply to a handle leaves out the results in shared memory.
        brief = by_handle and not any(each.error.code for each in response.results)
        placed = [] if brief else [out for out, _ in (*self.batch.resident_outputs, *self.rooms)]
        failures: dict[int, errors.Error] = {}
        for output, result in zip(placed + self.others, response.results, strict=True):
            if result.error.code:
                failure = errors.from_status(result.error.code, result.error.message)
                failures.setdefault(output.call, failure)
            elif isinstance(output.target, Tensor) or output.type is not None:
                wanted: Any = output.type or output.target
                got, own = _type_of(result.tensor), Type(wanted.dtype, wanted.shape)
                if got != own:
                    message = f"the result is {got}, but its tensor is {own}"
                    failures.setdefault(output.call, errors.InvalidArgument(message))
        return failures

    def deliver(self, failures: Mapping[int, errors.Error]) -> list[Any]:
        """Each call's result, or its error."""
        calls = self.batch.calls
        outputs: list[list[Any]] = [[None] * len(call.types) for call in calls]
        made = [
            (output, array, output.type)
            for (output, _), array in zip(self.rooms, self._arrays, strict=True)
        ]
        if self.others and self.response is not None:
            results = self.response.results[-len(self.others) :]
            made += [
                (output, *_unpack(result.tensor, output.target))
                for output, result in zip(self.others, results, strict=True)
                if output.call not in failures
            ]
        for (_, call, position, _, target), array, got in made:
            if call in failures or got is None:
                continue
            if isinstance(target, Kept):
                target.dtype, target.shape = got
            elif target is not None:
                _store(array, target)
            else:
                outputs[call][position] = export(array, got.dtype, calls[call].arguments.torch)
        if self.batch.torch_targets:
            if not self.batch.blocking:
                self._follow_moved_targets()
            mark_changed(self.batch.torch_targets)
        return [failures.get(i) or call.assemble(outputs[i]) for i, call in enumerate(calls)]

    def _follow_moved_targets(self) -> None:
        """The caller has gone on meanwhile, and PyTorch may have given a target other memory."""
        for output, _ in self.batch.resident_outputs:
            target: Any = output.target
            if target.torch and target.source.data_ptr() != address_of(target.array):
                _store(target.array, target)


def _store(array: Array, target: Tensor) -> None:
    now = adapt(target.source) if target.torch else target
    if now is None or (now.dtype, now.array.shape) != (target.dtype, target.shape):
        raise errors.InvalidArgument(
            "a tensor changed its shape or dtype during a call that writes it"
        )
    now.array[...] = array


def _size_of(tensor: Type) -> int:
    return math.prod(tensor.shape) * STORAGE[tensor.dtype].itemsize


def _type_of(tensor: pb.Tensor) -> Type:
    return Type(BY_CODE[tensor.dtype], tuple(tensor.shape))


def _unpack(tensor: pb.Tensor, target: Tensor | Kept | None) -> tuple[Any, Type]:
    got = _type_of(tensor)
    if isinstance(target, Kept):
        return None, got
    data = bytearray(tensor.data) if target is None else tensor.data
    return np.ndarray(got.shape, STORAGE[got.dtype], data), got
