"""x[...], with integers, slices, None, an ellipsis and one list or tensor of indices."""

from typing import Any

import numpy as np

from opmux._value import Value, lift
from opmux.errors import InvalidArgument, TraceError
from opmux.ops import _layout
from opmux.ops._elementwise import ones_like, where
from opmux.ops._promotion import Operand, dtype_of
from opmux.ops._reductions import sum as total

__all__ = ["index"]


def _is_integer(item: Any) -> bool:
    return isinstance(item, (int, np.integer)) and not isinstance(item, bool)


def _size_at_run_time(x: Value, dim: int) -> Value:
    for other in reversed(range(x.ndim)):
        if other != dim:
            x = total(_layout.slice(x, other, 0, 0), other)
    return total(ones_like(x, dtype="i64"))


def _take(x: Value, dim: int, item: Any) -> tuple[Value, int]:
    """Also gives the number of dimensions that take the place of `dim`."""
    if isinstance(item, (list, tuple, range)):
        item = np.array([each if isinstance(each, bool) else int(each) for each in item], None)
    indices = lift(item if getattr(item, "size", 1) != 0 else item.astype(np.int64))
    if dtype_of(indices) not in ("i32", "i64"):
        raise TraceError(
            f"an index is {dtype_of(indices)}, not i32 or i64; for a mask, use where or masked_fill"
        )
    flat = _layout.flatten(indices)
    flat = where(flat < 0, flat + _size_at_run_time(x, dim), flat)
    taken = _layout.index_select(x, dim, flat)
    if indices.ndim == 0:
        return _layout.select(taken, dim, 0), 0
    return taken if indices.ndim == 1 else taken.unflatten(dim, indices.shape), indices.ndim


def index(input: Operand, key: Any) -> Value:
    x = lift(input)
    items = list(key) if isinstance(key, tuple) else [key]
    named = [item for item in items if item is not None and item is not ...]
    if len(named) > x.ndim or sum(item is ... for item in items) > 1:
        raise InvalidArgument(f"there are too many indices for a tensor of rank {x.ndim}")
    if sum(not _is_integer(item) and not isinstance(item, slice) for item in named) > 1:
        raise TraceError("only one index may be a list or a tensor; use gather or index_select")
    skipped = x.ndim - len(named)
    result, dim = Value(x._graph, x.id).view_of(x), 0
    for item in items:
        if item is ...:
            dim += skipped
        elif item is None:
            result, dim = _layout.unsqueeze(result, dim), dim + 1
        elif _is_integer(item):
            result = _layout.select(result, dim, item)
        elif isinstance(item, slice):
            if any(each is not None for each in (item.start, item.stop, item.step)):
                step = 1 if item.step is None else item.step
                result = _layout.slice(result, dim, item.start, item.stop, step)
            dim += 1
        else:
            result, added = _take(result, dim, item)
            dim += added
    return result
