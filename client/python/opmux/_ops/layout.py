"""Ops that move elements without computing on them."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

from opmux._core import dtypes
from opmux._graph.graph import current
from opmux._graph.number import Number
from opmux._graph.shapes import axis
from opmux._graph.symbol import Symbol, cast, emit, is_number, lift
from opmux._ops.promotion import Operand, dtype_of
from opmux.errors import InvalidArgument

__all__ = [
    "cat", "chunk", "expand", "flatten", "flip", "gather", "index_select", "narrow", "pad",
    "permute", "reshape", "select", "slice", "split", "squeeze", "stack", "transpose", "unbind",
    "unflatten", "unsqueeze",
]  # fmt: skip

_FAR = 1 << 53  # Attributes travel as doubles.


def _copy(op: str, input: Operand, *others: Operand, **attrs: Any) -> Symbol:
    x = lift(input)
    return emit(op, dtype_of(x), x, *map(lift, others), **attrs)


def _view(op: str, input: Operand, **attrs: Any) -> Symbol:
    x = lift(input)
    return _copy(op, x, **attrs).view_of(x)


def _size(number: Any) -> Any:
    """As an int, unless the graph keeps sizes variable."""
    return number if isinstance(number, Number) and current().symbolic else operator.index(number)


def _bound(number: Any) -> Any:
    size = None if number is None else _size(number)
    return max(-_FAR, min(size, _FAR)) if type(size) is int else size


def _ints(*given: Any) -> list[int]:
    """Of f(2, 3), f((2, 3)) or f(shape=(2, 3))."""
    items = [each for each in given if each is not None]
    flat = items[0] if len(items) == 1 and not is_number(items[0]) else items
    return [_size(each) for each in (flat if hasattr(flat, "__iter__") else items)]


def reshape(input: Operand, *sizes: Any, shape: Any = None) -> Symbol:
    return _view("reshape", input, shape=_ints(*sizes, shape))


def expand(input: Operand, *sizes: Any, shape: Any = None) -> Symbol:
    return _view("expand", input, shape=_ints(*sizes, shape))


def permute(input: Operand, *order: Any, dims: Any = None) -> Symbol:
    x = lift(input)
    return _view("permute", x, dims=[axis(each, x.ndim) for each in _ints(*order, dims)])


def flip(input: Operand, *which: Any, dims: Any = None) -> Symbol:
    return _copy("flip", input, dims=_ints(*which, dims))


def transpose(input: Operand, dim0: int, dim1: int) -> Symbol:
    rank = lift(input).ndim
    a, b = (axis(operator.index(each), rank) for each in (dim0, dim1))
    return permute(input, [{a: b, b: a}.get(each, each) for each in range(rank)])


def flatten(input: Operand, start_dim: int = 0, end_dim: int = -1) -> Symbol:
    return _view("flatten", input, start_dim=start_dim, end_dim=end_dim)


def unflatten(input: Operand, dim: int, sizes: Sequence[int]) -> Symbol:
    return _view("unflatten", input, dim=dim, sizes=_ints(sizes))


def squeeze(input: Operand, dim: int | Sequence[int] | None = None) -> Symbol:
    """The result's rank depends on the shape, so this ties the trace to it; select does not."""
    x = lift(input)
    sizes = x.shape
    if current().symbolic and sizes:  # Comparing a size makes the daemon check it.
        dims = range(x.ndim) if dim is None else _ints(dim)
        return _view("squeeze", x, dim=ones) if (ones := [n for n in dims if sizes[n] == 1]) else x
    return _view("squeeze", x, dim=dim)


def unsqueeze(input: Operand, dim: int) -> Symbol:
    return _view("unsqueeze", input, dim=dim)


def pad(input: Operand, pad: Sequence[int], value: float = 0) -> Symbol:
    if isinstance(value, int) and abs(value) > _FAR:
        raise InvalidArgument(f"pad: the value {value} is beyond 2**53; use cat")
    return _copy("pad", input, pad=_ints(pad), value=value)


def _join(op: str, tensors: Sequence[Operand], dim: int) -> Symbol:
    parts = [lift(each) for each in tensors]
    if not parts:
        raise InvalidArgument(f"{op} needs at least one tensor")
    dtype = dtypes.promote([map(dtype_of, parts)])
    return emit(op, dtype, *[cast(each, dtype) for each in parts], dim=dim)


def cat(tensors: Sequence[Operand], dim: int = 0) -> Symbol:
    return _join("cat", tensors, dim)


def stack(tensors: Sequence[Operand], dim: int = 0) -> Symbol:
    return _join("stack", tensors, dim)


def slice(
    input: Operand, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Symbol:
    return _view("slice", input, dim=dim, start=_bound(start), end=_bound(end), step=_bound(step))


def _exactly(input: Operand, dim: int, start: int, length: int) -> Symbol:
    """A slice that fails where Python's would come out short."""
    end = start + length
    part = slice(input, dim, start, None if start < 0 and end == 0 else end)
    try:
        return unflatten(part, dim, [length])
    except InvalidArgument:
        size = lift(input).tensor_type.shape[dim]
        raise InvalidArgument(
            f"{length} from index {start} is out of range for dimension {dim} of size {size}"
        ) from None


def narrow(input: Operand, dim: int, start: int, length: int) -> Symbol:
    return _exactly(input, dim, _size(start), _size(length))


def select(input: Operand, dim: int, index: int) -> Symbol:
    return _view("squeeze", _exactly(input, dim, _size(index), 1), dim=dim)


def drop(input: Operand, dim: int) -> Symbol:
    """Removes a dimension, which must have the size 1. Unlike select, it copies nothing."""
    return _view("squeeze", unflatten(input, dim, [1]), dim=dim)


def split(input: Operand, size: int | Sequence[int], dim: int = 0) -> tuple[Symbol, ...]:
    x = lift(input)
    total = x.shape[dim]
    sizes = _ints(size)
    if is_number(size):
        sizes = [min(sizes[0], total - at) for at in range(0, max(total, 1), max(sizes[0], 1))]
    if sum(sizes) != total:
        raise InvalidArgument(f"split: the sizes {sizes} do not add up to {total}")
    edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return tuple(slice(x, dim, start, end) for start, end in edges)


def chunk(input: Operand, chunks: int, dim: int = 0) -> tuple[Symbol, ...]:
    return split(input, -(-lift(input).shape[dim] // chunks), dim)


def unbind(input: Operand, dim: int = 0) -> tuple[Symbol, ...]:
    return tuple(select(input, dim, i) for i in range(lift(input).shape[dim]))


def _dim_and_index(a: Any, b: Any, dim: int, index: Operand) -> tuple[Any, Operand]:
    """Of PyTorch's f(x, dim, index), or the daemon's f(x, index, dim=0)."""
    if a is None or is_number(a):
        return dim if a is None else a, index if b is None else b
    return dim if b is None else b, a


def index_select(
    input: Operand, a: Any = None, b: Any = None, /, *, dim: int = 0, index: Operand = None
) -> Symbol:
    dim, index = _dim_and_index(a, b, dim, index)
    return _copy("index_select", input, index, dim=dim)


def gather(
    input: Operand, a: Any = None, b: Any = None, /, *, dim: int = 0, index: Operand = None
) -> Symbol:
    dim, index = _dim_and_index(a, b, dim, index)
    return _copy("gather", input, index, dim=dim)
