"""The rules for ATen's ops that pick or put elements by index. See rules.py."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from opmux._core.dtypes import FLOATS, HALVES, name_of
from opmux._graph.number import Number
from opmux._graph.shapes import axis
from opmux._graph.symbol import Symbol, cast, is_number, number_dtype
from opmux._ops import ops
from opmux._ops.indexing import checked, count_to, from_start
from opmux._ops.layout import drop
from opmux._ops.promotion import dtype_of
from opmux.errors import TraceError

_REDUCTIONS = {"add": "sum", "multiply": "prod", "mean": "sum"}


def _ceiling(number: Any) -> Any:
    """math.ceil would tie the graph to the number's value."""
    if isinstance(number, Number):
        return Number(number.tape, number.tape.record(math.ceil, [number], fix=False))
    return math.ceil(number)


def _arange(start: Any, end: Any, step: Any = 1, *, dtype: Any = None, **_: Any) -> Any:
    if all(number_dtype(each) == "i64" for each in (start, end, step)):
        return ops.add(ops.mul(count_to(-((start - end) // step)), step), start)
    if dtype is not None and name_of(dtype) not in FLOATS:
        raise TraceError("it takes only whole numbers for an integer result")
    steps = cast(count_to(_ceiling((end - start) / step)), "f64")
    return ops.add(ops.mul(steps, step), start)


def _join(x: Symbol, indices: Sequence[Symbol | None]) -> tuple[Symbol, list[int], int, int, Any]:
    """Makes one index of several, into dimensions that lie side by side.

    It gives x with its dimensions so ordered, that order, where they begin, their number, and the
    index. As in NumPy, dimensions that were apart go to the front.
    """
    given = {dim: each for dim, each in enumerate(indices) if each is not None}
    if any(dtype_of(each) in ("bool", "u8") for each in given.values()):
        raise TraceError("the shape of a masked selection depends on the data; use where")
    flat: Any = None
    for dim, each in given.items():
        index = from_start(cast(each, "i64"), x.shape[dim])
        if len(given) > 1:
            index = checked(index, x.shape[dim])
        flat = index if flat is None else ops.add(ops.mul(flat, x.shape[dim]), index)
    first, order = min(given), list(range(x.ndim))
    if max(given) - first >= len(given):
        first, order = 0, [*given, *(n for n in order if n not in given)]
        x = ops.permute(x, order)
    return x, order, first, len(given), flat


def _index(x: Symbol, indices: Sequence[Symbol | None]) -> Any:
    given = [(dim, each) for dim, each in enumerate(indices) if each is not None]
    if len(given) == 1 and dtype_of(given[0][1]) in ("i32", "i64"):
        return ops.index(x, (*[slice(None)] * given[0][0], given[0][1]))
    x, _, first, count, flat = _join(x, indices)
    return ops.index(ops.flatten(x, first, first + count - 1), (*[slice(None)] * first, flat))


def _put(x: Symbol, dim: int, index: Any, src: Any, reduce: str = "replace") -> Any:
    dtype = dtype_of(x)
    if reduce != "replace" and dtype in HALVES:  # PyTorch rounds once, at the end.
        return cast(_put(cast(x, "f32"), dim, index, cast(src, dtype), reduce), dtype)
    return ops.scatter(x, dim, index, src, reduce=reduce)


def _index_put(x: Symbol, indices: Sequence[Any], value: Symbol, accumulate: bool = False) -> Any:
    mask = indices[0]
    if len(indices) == 1 and dtype_of(mask) == "bool" and not value.ndim:
        mask = ops.index(mask, (..., *[None] * (x.ndim - mask.ndim)))
        return ops.where(mask, ops.add(x, value) if accumulate else cast(value, dtype_of(x)), x)
    x, order, first, count, flat = _join(x, indices)
    before, after = x.shape[:first], x.shape[first + count :]
    while value.ndim > len(before) + flat.ndim + len(after):
        value = drop(value, 0)
    spread = ops.expand(value, [*before, *flat.shape, *after])
    length = math.prod(flat.shape)
    put = _put(
        ops.flatten(x, first, first + count - 1),
        first,
        ops.reshape(flat, [length, *[1] * len(after)]),
        ops.reshape(spread, [*before, length, *after]),
        "sum" if accumulate else "replace",
    )
    whole = ops.reshape(put, x.shape)
    return (
        whole
        if order == sorted(order)
        else ops.permute(whole, [order.index(n) for n in range(x.ndim)])
    )


def _scatter(
    x: Symbol, dim: int, index: Symbol, src: Any, reduce: str = "replace", include_self: bool = True
) -> Any:
    if 0 in index.tensor_type.shape and 0 in index.shape:
        return x
    if not x.ndim:
        return drop(_scatter(ops.flatten(x), 0, index, src, reduce, include_self), 0)
    index = index if index.ndim else ops.flatten(index)
    if is_number(src) or not src.ndim:
        src = ops.expand(cast(src, dtype_of(x)), index.shape)
    else:
        for each, size in enumerate(index.shape):
            src = ops.slice(src, each, 0, size)
    kind = _REDUCTIONS.get(reduce, reduce)
    start = x
    if not include_self:  # Any of the new elements is as good a start for an extreme.
        neutral = src if kind in ("amax", "amin") else ops.full_like(src, int(kind == "prod"))
        start = _put(x, dim, index, neutral)
    result = _put(start, dim, index, src, kind)
    if reduce != "mean":
        return result
    own = ops.full_like(x, int(include_self), dtype="i64")
    counts = ops.clamp(_put(own, dim, index, ops.ones_like(index), "sum"), min=1)
    return (ops.div if dtype_of(x) in FLOATS else ops.floor_divide)(result, counts)


def _slice_scatter(
    x: Symbol, part: Symbol, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> Any:
    dim, part = axis(dim, x.ndim), cast(part, dtype_of(x))
    if step == 1:
        before = ops.slice(x, dim, 0, 0 if start is None else start)
        after = ops.slice(x, dim, before.shape[dim] + part.shape[dim])
        return ops.cat([before, part, after], dim)
    places = ops.slice(count_to(x.shape[dim]), 0, start, end, step)
    return _put(x, dim, ops.index(places, (..., *[None] * (x.ndim - dim - 1))), part)


def _select_scatter(x: Symbol, part: Symbol, dim: int, index: Any) -> Any:
    place = from_start(cast(index, "i64"), x.shape[dim])
    return _put(x, dim, place, ops.unsqueeze(part, axis(dim, x.ndim)))


def _diagonal_places(x: Symbol, offset: int, dim1: int, dim2: int) -> tuple[list[int], Any]:
    """The order that puts the two dimensions last, and the diagonal's places among them."""
    pair = [axis(dim1, x.ndim), axis(dim2, x.ndim)]
    rows, columns = (x.shape[each] for each in pair)
    top, left = max(-offset, 0), max(offset, 0)
    length = max(min(rows - top, columns - left), 0)
    places = ops.add(ops.mul(count_to(length), columns + 1), top * columns + left)
    return [*(n for n in range(x.ndim) if n not in pair), *pair], places


def _diagonal(x: Symbol, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Any:
    order, places = _diagonal_places(x, offset, dim1, dim2)
    return ops.index_select(ops.flatten(ops.permute(x, order), -2), -1, places)


def _diagonal_scatter(
    x: Symbol, part: Symbol, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Any:
    order, places = _diagonal_places(x, offset, dim1, dim2)
    moved = ops.permute(x, order)
    put = ops.reshape(_put(ops.flatten(moved, -2), -1, places, part), moved.shape)
    return ops.permute(put, [order.index(n) for n in range(x.ndim)])


def _unfold(x: Symbol, dim: int, size: Any, step: Any) -> Any:
    if not x.ndim:
        return ops.slice(ops.flatten(x), 0, 0, size)
    dim = axis(dim, x.ndim)
    starts = ops.mul(count_to((x.shape[dim] - size) // step + 1), step)
    taken = ops.index(x, (*[slice(None)] * dim, ops.add(ops.unsqueeze(starts, 1), count_to(size))))
    return ops.permute(taken, [*range(dim + 1), *range(dim + 2, x.ndim + 1), dim + 1])


def _one_hot(x: Symbol, num_classes: Any = -1) -> Any:
    if num_classes <= 0:
        raise TraceError("give num_classes")
    return ops.eq(ops.unsqueeze(checked(x, num_classes), -1), count_to(num_classes))


def _sort(x: Symbol, dim: int = -1, descending: bool = False, *, stable: Any = None) -> Any:
    ordered = cast(x, "u8") if dtype_of(x) == "bool" else x
    return ops.topk(ordered, x.shape[dim] if x.ndim else 1, dim, descending)


INDEX_RULES: dict[str, Callable[..., Any]] = {
    "arange.start_step": _arange,
    "index_select": ops.index_select,
    "gather": lambda x, dim, index, sparse_grad=False: ops.gather(x, dim, index),
    "embedding": lambda weight, index, *_, **__: ops.embedding(index, weight),
    **dict.fromkeys(("index", "_unsafe_index"), _index),
    **dict.fromkeys(("index_put", "_unsafe_index_put"), _index_put),
    **dict.fromkeys(("scatter", "scatter_reduce"), _scatter),
    "scatter_add": functools.partial(_scatter, reduce="sum"),
    "slice_scatter": _slice_scatter,
    "select_scatter": _select_scatter,
    "diagonal": _diagonal,
    "diagonal_scatter": _diagonal_scatter,
    "unfold": _unfold,
    "one_hot": _one_hot,
    "sort": _sort,
}
