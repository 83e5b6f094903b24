"""Random tensors. Each call draws one key from the caller's generator, and the daemon the rest."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opmux._core.dtypes import FLOATS, name_of
from opmux._graph.graph import current
from opmux._graph.symbol import Symbol, cast, emit, is_number, lift, symbol_for
from opmux._ops import layout, plain
from opmux._ops.elementwise import add, div, ge, gt, logical_and, lt, where
from opmux._ops.indexing import checked
from opmux._ops.plain import mul
from opmux._ops.promotion import Operand, dtype_of
from opmux._ops.reductions import all as every
from opmux._ops.reductions import argmax, topk
from opmux._ops.reductions import sum as total
from opmux.errors import InvalidArgument

__all__ = ["bernoulli", "multinomial", "philox", "rand", "randint", "randn"]

Size = int | Sequence[int]
_DIGITS = {"f16": 11, "bf16": 8, "f32": 24, "f64": 53}


def philox(key: Operand, shape: Size) -> Symbol:
    return emit("philox", "i32", lift(key), shape=[shape] if is_number(shape) else shape)


def _bits(size: Size, count: int) -> Symbol:
    """Whole numbers below 2 ** count, which are independent of every other draw's."""
    key, number = current().draw()
    words = philox(add(symbol_for(key), np.array([0, number])), size)
    if count < 32:
        return plain.bitwise_and(words, (1 << count) - 1)
    high = mul(cast(_bits(size, count - 32), "i64"), 1 << 32)
    return add(high, plain.bitwise_and(cast(words, "i64"), (1 << 32) - 1))


def _float_dtype(dtype: Any) -> str:
    name = current().default_float if dtype is None else name_of(dtype)
    if name not in FLOATS:
        raise InvalidArgument(f"random fractions need a float dtype, not {name}")
    return name


def rand(size: Size, *, dtype: Any = None) -> Symbol:
    """Uniform, from 0 to below 1."""
    name = _float_dtype(dtype)
    return mul(cast(_bits(size, _DIGITS[name]), name), 2.0 ** -_DIGITS[name])


def exponential(size: Size, dtype: str) -> Symbol:
    """Above 0, and finite."""
    digits = _DIGITS[dtype] - 1
    return plain.neg(plain.log(mul(add(cast(_bits(size, digits), dtype), 0.5), 2.0**-digits)))


def randn(size: Size, *, dtype: Any = None) -> Symbol:
    """Normal, by the method of Box and Muller."""
    name = _float_dtype(dtype)
    wide = "f64" if name == "f64" else "f32"
    radius = plain.sqrt(mul(exponential(size, wide), 2))
    return cast(mul(radius, plain.cos(mul(rand(size, dtype=wide), 2 * math.pi))), name)


def randint(low: int, high: int, size: Size, *, dtype: Any = "i64") -> Symbol:
    """From `low` to below `high`."""
    if not 0 < high - low <= 1 << 53:
        raise InvalidArgument(
            f"randint needs from 1 to 2**53 choices, not those from {low} to {high}"
        )
    return cast(add(plain.remainder(_bits(size, 63), high - low), low), name_of(dtype))


def bernoulli(input: Operand) -> Symbol:
    """1 with each element's probability, and else 0."""
    p = lift(input)
    return cast(lt(rand(p.shape, dtype="f64" if dtype_of(p) == "f64" else "f32"), p), dtype_of(p))


def multinomial(input: Operand, num_samples: int, replacement: bool = False) -> Symbol:
    """Indices into the last dimension, whose elements are their weights.

    A row that is not finite, has a negative weight or too few positive ones fails, as a bad index.
    """
    weights = lift(input)
    wide = "f64" if dtype_of(weights) == "f64" else "f32"
    *rows, classes = weights.shape
    # Each class waits for an exponential time at its weight's rate, and the first ones win.
    if replacement:
        speeds = div(
            layout.unsqueeze(weights, -2), exponential([*rows, num_samples, classes], wide)
        )
        drawn = argmax(speeds, -1)
    else:
        drawn = topk(div(weights, exponential(weights.shape, wide)), num_samples)[1]
    usable = every(logical_and(ge(weights, 0), lt(weights, math.inf)), -1, True)
    enough = ge(total(gt(weights, 0), -1, True), 1 if replacement else num_samples)
    return checked(where(logical_and(usable, enough), drawn, -1), classes)
