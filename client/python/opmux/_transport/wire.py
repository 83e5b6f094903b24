"""The fields of a request as bytes.

Protobuf messages concatenate, so a request is joined from pieces that are encoded once. Building it
from message objects would take longer than most calls do.
"""

import functools
import string
import struct

from opmux._core.dtypes import Shape
from opmux.v1 import opmux_pb2 as pb

_INPUTS = pb.ExecuteBatchRequest.INPUTS_FIELD_NUMBER
_OUTPUTS = pb.ExecuteBatchRequest.OUTPUTS_FIELD_NUMBER
_LETTERS = string.ascii_letters + string.digits
_SPAN = struct.Struct("<BQ")


def varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def read_varint(data: bytes, at: int) -> tuple[int, int]:
    """The number, and where it ends."""
    end = next(i for i in range(at, len(data)) if data[i] < 0x80) + 1
    return sum((byte & 0x7F) << 7 * i for i, byte in enumerate(data[at:end])), end


def opening(field: int, length: int) -> bytes:
    """What precedes a string or a message of that length."""
    return varint(field << 3 | 2) + varint(length)


def field(number: int, body: bytes) -> bytes:
    return opening(number, len(body)) + body


@functools.lru_cache(16384)
def short_name(number: int) -> str:
    """A batch of thousands of small tensors is mostly their names."""
    rest, letter = divmod(number, len(_LETTERS))
    return _LETTERS[letter] + (short_name(rest - 1) if rest else "")


def _heading(name: str, dtype: str, shape: Shape) -> bytes:
    return pb.Tensor(name=name, dtype=f"DTYPE_{dtype.upper()}", shape=shape).SerializeToString()


@functools.lru_cache(16384)
def inline_input(name: str, dtype: str, shape: Shape, size: int) -> bytes:
    """The elements follow."""
    heading = _heading(name, dtype, shape) + opening(pb.Tensor.DATA_FIELD_NUMBER, size)
    return opening(_INPUTS, len(heading) + size) + heading


def _span(region: int, offset: int, size: int) -> bytes:
    return b"%b\x10%b\x18%b" % (_SPAN.pack(0x09, region), varint(offset), varint(size))


@functools.lru_cache(16384)
def shared_input(name: str, dtype: str, shape: Shape, region: int, offset: int, size: int) -> bytes:
    span = field(pb.Tensor.SHARED_FIELD_NUMBER, _span(region, offset, size))
    return field(_INPUTS, _heading(name, dtype, shape) + span)


@functools.lru_cache(16384)
def output(name: str, keep: bool = False) -> bytes:
    wanted = pb.Output(name=name, keep=True) if keep else pb.Output(name=name)
    return field(_OUTPUTS, wanted.SerializeToString())


@functools.lru_cache(16384)
def shared_output(name: str, region: int, offset: int, size: int) -> bytes:
    span = field(pb.Output.SHARED_FIELD_NUMBER, _span(region, offset, size))
    return field(_OUTPUTS, field(pb.Output.NAME_FIELD_NUMBER, name.encode()) + span)


@functools.lru_cache(16384)
def moved(number: int, index: int, region: int, offset: int, size: int) -> bytes:
    """A MovedSpan, as that field of an ExecutePreparedRequest."""
    span = field(pb.MovedSpan.SPAN_FIELD_NUMBER, _span(region, offset, size))
    return field(number, pb.MovedSpan(index=index).SerializeToString() + span)


@functools.lru_cache(1024)
def run(handle: bytes, options: bytes) -> bytes:
    """What an ExecutePreparedRequest begins with, for a batch with those options."""
    priority = pb.ExecuteBatchRequest.FromString(options).priority
    return pb.ExecutePreparedRequest(handle=handle, priority=priority).SerializeToString()


@functools.lru_cache(16384)
def op(heading: bytes, version: str, inputs: tuple[str, ...], outputs: tuple[str, ...]) -> bytes:
    """`heading` is a serialised Op without them."""
    operands = pb.Op(version=version, inputs=inputs, outputs=outputs).SerializeToString()
    return field(pb.ExecuteBatchRequest.OPS_FIELD_NUMBER, heading + operands)
