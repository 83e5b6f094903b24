"""The shape of each built-in op's result, which says how much shared memory it needs.

The daemon checks a call in full. These rules refuse only what they cannot answer.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from opmux._core.dtypes import Shape
from opmux.errors import InvalidArgument


def axis(dim: int, rank: int) -> int:
    """Counted from the start. As in PyTorch, a scalar has the dimensions 0 and -1."""
    if not -max(rank, 1) <= dim < max(rank, 1):
        raise InvalidArgument(f"dim {dim} is out of range for a tensor of rank {rank}")
    return dim % max(rank, 1)


def _size(shape: Shape, dim: int) -> int:
    if not shape:
        raise InvalidArgument("a scalar has no dimensions")
    return shape[axis(dim, len(shape))]


def _axes(dim: int | Sequence[int] | None, rank: int) -> set[int]:
    dims = range(rank) if dim is None else [dim] if isinstance(dim, int) else dim
    return {axis(each, rank) for each in dims}


def _splice(shape: Shape, dim: int, sizes: Shape) -> Shape:
    at = axis(dim, len(shape))
    return shape[:at] + sizes + shape[at + 1 :]


def _broadcast(*shapes: Shape, **_: Any) -> Shape:
    if len(distinct := set(shapes) - {()}) == 1:
        return distinct.pop()
    rank = max(map(len, shapes))
    columns = zip(*[(1,) * (rank - len(shape)) + shape for shape in shapes], strict=True)
    sizes = [set(column) - {1} or {1} for column in columns]
    if any(len(size) > 1 for size in sizes):
        listed = " and ".join(str(list(shape)) for shape in shapes)
        raise InvalidArgument(f"shapes {listed} do not broadcast")
    return tuple(size.pop() for size in sizes)


def _same(x: Shape, *_: Shape, **__: Any) -> Shape:
    return x


def _reduce(x: Shape, dim: Any = None, keepdim: bool = False, **_: Any) -> Shape:
    gone = _axes(dim, len(x))
    return tuple(1 if i in gone else size for i, size in enumerate(x) if keepdim or i not in gone)


def _fit(sizes: Sequence[int], elements: int) -> Shape:
    known = math.prod(size for size in sizes if size != -1)
    shape = tuple(elements // known if size == -1 and known else size for size in sizes)
    if math.prod(shape) != elements or min(shape, default=0) < 0 or list(sizes).count(-1) > 1:
        raise InvalidArgument(f"{list(sizes)} does not fit {elements} elements")
    return shape


def _flatten(x: Shape, start_dim: int, end_dim: int) -> Shape:
    first, last = axis(start_dim, len(x)), axis(end_dim, len(x))
    return (*x[:first], math.prod(x[first : last + 1]), *x[last + 1 :])


def _squeeze(x: Shape, dim: Any = None) -> Shape:
    dims = _axes(dim, len(x))
    return tuple(size for i, size in enumerate(x) if size != 1 or i not in dims)


def _stack(*shapes: Shape, dim: int) -> Shape:
    at = axis(dim, len(shapes[0]) + 1)
    return (*shapes[0][:at], len(shapes), *shapes[0][at:])


def _permute(x: Shape, dims: Sequence[int]) -> Shape:
    if sorted(axis(dim, len(x)) for dim in dims) != list(range(len(x))):
        raise InvalidArgument(f"dims {list(dims)} must name each dimension of {list(x)}")
    return tuple(x[dim] for dim in dims)


def _expand(x: Shape, shape: Sequence[int]) -> Shape:
    padded = (-1,) * (len(shape) - len(x)) + x
    return tuple(old if new == -1 else new for old, new in zip(padded, shape, strict=False))


def _pad(x: Shape, pad: Sequence[int], **_: Any) -> Shape:
    return tuple(size + sum(pad[2 * i : 2 * i + 2]) for i, size in enumerate(x[::-1]))[::-1]


def _slice(x: Shape, dim: int, start: Any = None, end: Any = None, step: int = 1) -> Shape:
    if step <= 0:
        raise InvalidArgument(f"a slice's step is {step}, but must be above 0; use flip")
    return _splice(x, dim, (len(range(_size(x, dim))[start:end:step]),))


def _matmul(a: Shape, b: Shape, transpose_a: bool = False, transpose_b: bool = False) -> Shape:
    left = a[-2:][::-1] if transpose_a else a[-2:]
    right = b[-2:][::-1] if transpose_b else b[-2:]
    if not a or not b or left[-1] != right[0]:
        raise InvalidArgument(f"shapes {list(a)} and {list(b)} cannot be multiplied")
    return _broadcast(a[:-2], b[:-2]) + left[:-1] + right[1:]


def _spread(given: Any, count: int) -> list[int]:
    listed = list(given) if isinstance(given, (list, tuple)) else [given]
    return (listed * count)[:count]


def _slide(
    sizes: Shape,
    taps: Sequence[int],
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    input_dilation: Any = 1,
    ceil_mode: bool = False,
    **_: Any,
) -> Iterator[int]:
    n = len(taps)
    pads = _spread(padding, 2 * n)
    for i, (step, apart, spread) in enumerate(
        zip(*[_spread(each, n) for each in (stride, dilation, input_dilation)], strict=True)
    ):
        length = (sizes[i] - 1) * spread + 1 + pads[i]
        room = length + pads[n + i] - (taps[i] - 1) * apart - 1
        count = (room + (step - 1 if ceil_mode else 0)) // step + 1
        yield count - (ceil_mode and (count - 1) * step >= length)


def _pool(x: Shape, kernel_size: Any = None, output_size: Any = None, **attrs: Any) -> Shape:
    if output_size is not None:
        return (*x[: -len(output_size)], *output_size)
    n = len(kernel_size)
    return (*x[:-n], *_slide(x[-n:], kernel_size, **{"stride": kernel_size, **attrs}))


def _convolution(
    x: Shape, weight: Shape, *_: Shape, channels_last: bool = False, **attrs: Any
) -> Shape:
    if channels_last:
        return (x[0], *_slide(x[1:-1], weight[2:], **attrs), weight[0])
    return (x[0], weight[0], *_slide(x[2:], weight[2:], **attrs))


def _swap_heads(x: Shape) -> Shape:
    return (*x[:-3], x[-2], x[-3], x[-1])


def _attention(
    query: Shape, key: Shape, value: Shape, *_: Shape, heads_last: bool = False, **__: Any
) -> Shape:
    if heads_last:
        if min(map(len, (query, key, value))) < 3:
            raise InvalidArgument("heads_last needs three dimensions or more")
        return _swap_heads(_attention(*map(_swap_heads, (query, key, value))))
    grouped = len(query) > 2 and len(key) > 2 and query[-3] > key[-3]
    others = [(*each[:-3], 1) if grouped else each[:-2] for each in (key, value)]
    return (*_broadcast(query[:-2], *others), query[-2], value[-1])


_REDUCTIONS = "sum prod amax amin mean logsumexp norm var std all any argmax argmin"
_SAME_SHAPE = "cumsum cumprod scatter softmax log_softmax layer_norm rms_norm flip"

_RULES: dict[str, Callable[..., Shape]] = {
    **dict.fromkeys(_REDUCTIONS.split(), _reduce),
    **dict.fromkeys(_SAME_SHAPE.split(), _same),
    "topk": lambda x, k, dim, largest: _splice(x, dim, (k,)) if x else x,
    "matmul": _matmul,
    "linear": lambda x, weight, bias=None: _matmul(x, weight, transpose_b=True),
    "interpolate": lambda x, size, **_: x[:-2] + tuple(size),
    "convolution": _convolution,
    **dict.fromkeys(("max_pool", "max_pool_indices", "avg_pool"), _pool),
    "scaled_dot_product_attention": _attention,
    "recurrent": lambda x, weight, bias, state, **_: (*x[:2], state[2]),
    "philox": lambda key, shape: tuple(shape),
    "shape": lambda x, dim: (),
    "require": lambda condition, x, message: x,
    "reshape": lambda x, shape: _fit(shape, math.prod(x)),
    "flatten": _flatten,
    "unflatten": lambda x, dim, sizes: _splice(x, dim, _fit(sizes, _size(x, dim))),
    "squeeze": _squeeze,
    "unsqueeze": _stack,
    "permute": _permute,
    "expand": _expand,
    "pad": _pad,
    "cat": lambda *xs, dim: _splice(xs[0], dim, (sum(_size(x, dim) for x in xs),)),
    "stack": _stack,
    "slice": _slice,
    "index_select": lambda x, index, dim: _splice(x, dim, (math.prod(index),)) if x else x,
    "gather": lambda x, index, dim: index,
    "embedding": lambda index, weight: index + weight[1:],
}


def result_shapes(op: str, shapes: Sequence[Shape], attrs: dict[str, Any]) -> tuple[Shape, Shape]:
    """Of its first output, and of its second if it has one."""
    rule: Callable[..., Shape] = _RULES.get(op) or _broadcast
    try:
        shape: Shape = rule(*shapes, **attrs)
        if min(shape, default=0) < 0:
            raise InvalidArgument(f"the result would have the shape {list(shape)}")
    except InvalidArgument as error:
        raise InvalidArgument(f"{op}: {error}") from None
    except (IndexError, ZeroDivisionError):
        listed = ", ".join(str(list(each)) for each in shapes)
        raise InvalidArgument(
            f"{op}: the shapes {listed} do not fit it and its attributes"
        ) from None
    return shape, shapes[3] if op == "recurrent" else shape
