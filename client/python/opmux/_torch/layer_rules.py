"""The rules for ATen's convolutions, poolings, attention and recurrent layers. See rules.py."""

import functools
import math
from collections.abc import Callable
from typing import Any

from opmux._core.dtypes import FLOATS
from opmux._graph.symbol import Symbol, cast
from opmux._ops import ops
from opmux._ops.promotion import dtype_of
from opmux.errors import TraceError


def _each(numbers: Any, dims: int) -> list[Any]:
    listed = list(numbers) if isinstance(numbers, (list, tuple)) else [numbers]
    return listed * dims if len(listed) == 1 else listed


def _convolution(
    x: Symbol,
    weight: Symbol,
    bias: Symbol | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: int,
) -> Any:
    if dtype_of(x) not in FLOATS:
        raise TraceError("it takes only floats")
    dims = x.ndim - 2
    stride, padding, dilation = (_each(each, dims) for each in (stride, padding, dilation))
    attrs = {"stride": stride, "padding": padding}
    if transposed:  # A convolution of the spread-out input with the mirrored filters.
        window = zip(weight.shape[2:], dilation, padding, strict=True)
        before = [(taps - 1) * apart - cut for taps, apart, cut in window]
        after = [a + b for a, b in zip(before, _each(output_padding, dims), strict=True)]
        attrs = {"input_dilation": stride, "padding": before + after}
        grouped = ops.transpose(ops.unflatten(weight, 0, [groups, -1]), 1, 2)
        weight = ops.flip(ops.flatten(grouped, 0, 1), list(range(2, x.ndim)))
    return ops.convolution(x, weight, bias, dilation=dilation, groups=groups, **attrs)


def _largest(x: Symbol, **attrs: Any) -> tuple[Symbol, Symbol]:
    return ops.max_pool(x, **attrs), ops.max_pool_indices(x, **attrs)


def _max_pool(
    dims: int,
    x: Symbol,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> tuple[Symbol, Symbol]:
    window = {"kernel_size": _each(kernel_size, dims), "stride": stride or None}
    return _largest(x, padding=padding, dilation=dilation, ceil_mode=ceil_mode, **window)


def _avg_pool(
    dims: int,
    x: Symbol,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    if dtype_of(x) not in FLOATS or divisor_override and ceil_mode:
        raise TraceError("it takes only floats, and divisor_override only without ceil_mode")
    taps = _each(kernel_size, dims)
    window = {"kernel_size": taps, "stride": stride or None, "padding": padding}
    counted = bool(count_include_pad or divisor_override)
    mean = ops.avg_pool(x, ceil_mode=ceil_mode, count_include_pad=counted, **window)
    return ops.mul(mean, math.prod(taps) / divisor_override) if divisor_override else mean


def _attention(
    query: Symbol,
    key: Symbol,
    value: Symbol,
    attn_mask: Symbol | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    *,
    scale: Any = None,
    enable_gqa: bool = False,
) -> Any:
    inputs = [query, key, value] if attn_mask is None else [query, key, value, attn_mask]
    dtype = dtype_of(query)
    if attn_mask is not None and dtype_of(attn_mask) not in (dtype, "bool"):
        dtype = "f64" if dtype == "f64" else "f32"
        inputs = [cast(each, dtype) for each in inputs]
    return ops.scaled_dot_product_attention(*inputs, is_causal=is_causal, scale=scale)


LAYER_RULES: dict[str, Callable[..., Any]] = {
    "convolution": _convolution,
    **{f"max_pool{n}d_with_indices": functools.partial(_max_pool, n) for n in (2, 3)},
    **{f"avg_pool{n}d": functools.partial(_avg_pool, n) for n in (2, 3)},
    **dict.fromkeys(
        ("adaptive_max_pool2d", "adaptive_max_pool3d"),
        lambda x, size: _largest(x, output_size=size),
    ),
    **dict.fromkeys(
        ("_adaptive_avg_pool2d", "_adaptive_avg_pool3d"),
        lambda x, size: ops.avg_pool(x, output_size=size),
    ),
    "scaled_dot_product_attention": _attention,
    "recurrent": lambda *args: ops.recurrent(*args[:4], cell=args[4], reverse=args[5]),
}
