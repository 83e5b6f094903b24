"""The rules for ATen's ops that draw random numbers. See rules.py.

They give PyTorch's distributions, but not its numbers. Dropout has none, so that a module which was
left in training mode is refused.
"""

import functools
from collections.abc import Callable
from typing import Any

from opmux._graph.symbol import Symbol
from opmux._ops import ops
from opmux._ops.promotion import common_dtype, dtype_of
from opmux._ops.sampling import exponential

Rule = Callable[..., Any]


def _sized(draw: Rule, size: Any, *, dtype: Any = None, **_: Any) -> Any:
    return draw(size, dtype=dtype)


def _like(draw: Rule, x: Symbol, *, dtype: Any = None, **_: Any) -> Any:
    return draw(x.shape, dtype=dtype or dtype_of(x))


def _randint(*args: Any, dtype: Any = None, **_: Any) -> Any:
    low, high, size = (0, *args)[-3:]
    return ops.randint(low, high, size, dtype=dtype or "i64")


def _normal(mean: Any, std: Any = 1) -> Any:
    both = ops.add(mean, std)
    return ops.add(mean, ops.mul(ops.randn(both.shape, dtype=common_dtype([both], True)), std))


def _uniform(x: Symbol, low: Any = 0, high: Any = 1) -> Any:
    return ops.add(ops.mul(_like(ops.rand, x), high - low), low)


RANDOM_RULES: dict[str, Rule] = {
    "rand.default": functools.partial(_sized, ops.rand),
    "randn.default": functools.partial(_sized, ops.randn),
    "rand_like.default": functools.partial(_like, ops.rand),
    "randn_like.default": functools.partial(_like, ops.randn),
    **dict.fromkeys(("randint.default", "randint.low"), _randint),
    "bernoulli.default": ops.bernoulli,
    "multinomial.default": ops.multinomial,
    **{f"normal.{kinds}": _normal for kinds in ("Tensor_Tensor", "Tensor_float", "float_Tensor")},
    "normal_functional.default": lambda x, mean=0, std=1: ops.add(
        ops.mul(_like(ops.randn, x), std), mean
    ),
    "uniform.default": _uniform,
    "exponential.default": lambda x, lambd=1: ops.div(exponential(x.shape, dtype_of(x)), lambd),
}
