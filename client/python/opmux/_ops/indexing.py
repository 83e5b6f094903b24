"""x[...], with integers, slices, None, an ellipsis and one list or tensor of indices; scatter."""

from typing import Any

import numpy as np

from opmux._core.dtypes import FLOATS
from opmux._graph.graph import current
from opmux._graph.symbol import Symbol, cast, clone, emit, is_number, lift, number_dtype
from opmux._ops import layout
from opmux._ops.elementwise import add, lt, ones_like, sub, where
from opmux._ops.promotion import Operand, dtype_of
from opmux._ops.reductions import cumsum
from opmux._ops.reductions import sum as total
from opmux.errors import InvalidArgument, TraceError

__all__ = ["bincount", "index", "scatter"]


def is_integer(item: Any) -> bool:
    return is_number(item) and number_dtype(item) == "i64"


def along(x: Symbol, dim: int) -> Symbol:
    """An i64 vector of ones, as long as that dimension is at each call. It reads little of `x`."""
    for other in reversed(range(x.ndim)):
        if other != dim:
            x = total(layout.slice(x, other, 0, 0), other)
    return ones_like(x, dtype="i64")


def from_start(indices: Symbol, size: Operand) -> Symbol:
    """Counts negative indices from the start. Those that are out of range stay so."""
    shifted = add(indices, size)
    return where(lt(shifted, 0), indices, where(lt(indices, 0), shifted, indices))


def count_to(size: Any) -> Symbol:
    """0, 1, 2 and so on, as i64."""
    return sub(cumsum(layout.expand(cast(1, "i64"), [size])), 1)


def checked(indices: Symbol, size: Any) -> Symbol:
    """Fails, as a lookup does, unless each index is at least 0 and below the size."""
    return layout.drop(emit("embedding", "i64", indices, layout.unsqueeze(count_to(size), 1)), -1)


def scatter(input: Operand, *operands: Any, dim: int = 0, reduce: str = "replace") -> Symbol:
    """As PyTorch's f(x, dim, index, src), or as the daemon's f(x, index, src, dim=0)."""
    x = lift(input)
    dim, index, src = operands if len(operands) == 3 else (dim, *operands)
    return emit(
        "scatter", dtype_of(x), x, lift(index), cast(src, dtype_of(x)), dim=dim, reduce=reduce
    )


def bincount(input: Operand, length: int, weights: Operand = None) -> Symbol:
    """How often each number below the length occurs, or the sum of its weights."""
    x = lift(input)
    if x.ndim != 1 or dtype_of(x) in (*FLOATS, "bool"):
        raise InvalidArgument("bincount takes a vector of integers")
    each = ones_like(x, dtype="i64") if weights is None else lift(weights)
    zeros = layout.expand(cast(0, dtype_of(each)), [length])
    return scatter(zeros, cast(x, "i64"), each, reduce="sum")


def _slice(x: Symbol, dim: int, item: slice) -> Symbol:
    start, stop, step = item.start, item.stop, 1 if item.step is None else item.step
    if step < 0:  # The same elements, as a slice of the flipped dimension.
        start, stop = (None if each is None else -1 - each for each in (start, stop))
        x, step = layout.flip(x, dim).view_of(x), -step
    if start is None and stop is None and step == 1:
        return x
    return layout.slice(x, dim, start, stop, step)


def _take(x: Symbol, dim: int, item: Any) -> tuple[Symbol, int]:
    """Also gives the number of dimensions that take the place of `dim`."""
    if isinstance(item, (list, tuple, range)):
        item = np.array(item)
        item = item if item.size else item.astype(np.int64)
    indices = lift(item)
    if dtype_of(indices) not in ("i32", "i64"):
        raise TraceError(
            f"an index is {dtype_of(indices)}, not i32 or i64; for a mask, use where or masked_fill"
        )
    flat = layout.flatten(indices)
    # A model's graph has the size as a number. Others find it at each call, and so fit any shape.
    size = x.shape[dim] if current().symbolic else total(along(x, dim))
    taken = layout.index_select(x, dim, from_start(flat, size))
    if indices.ndim == 0:
        return layout.select(taken, dim, 0), 0
    return taken if indices.ndim == 1 else layout.unflatten(taken, dim, indices.shape), indices.ndim


def index(input: Operand, key: Any) -> Symbol:
    x = lift(input)
    items = list(key) if isinstance(key, tuple) else [key]
    named = [item for item in items if item is not None and item is not ...]
    if len(named) > x.ndim or sum(item is ... for item in items) > 1:
        raise InvalidArgument(f"there are too many indices for a tensor of rank {x.ndim}")
    if sum(not is_integer(item) and not isinstance(item, slice) for item in named) > 1:
        raise TraceError("only one index may be a list or a tensor; use gather or index_select")
    skipped = x.ndim - len(named)
    result, dim = clone(x).view_of(x), 0
    for item in items:
        if item is ...:
            dim += skipped
        elif item is None:
            result, dim = layout.unsqueeze(result, dim), dim + 1
        elif is_integer(item):
            result = layout.select(result, dim, item)
        elif isinstance(item, slice):
            result, dim = _slice(result, dim, item), dim + 1
        else:
            result, added = _take(result, dim, item)
            dim += added
    return result
