"""Dtypes, under the daemon's names, and PyTorch's rules for mixing them."""

import contextlib
import functools
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from opmux._core import forks
from opmux.errors import InvalidArgument

# In the order of the wire's enum, from 1, with the names that NumPy and PyTorch share.
LONG_NAMES = {
    "f32": "float32",
    "f64": "float64",
    "f16": "float16",
    "bf16": "bfloat16",
    "i8": "int8",
    "i16": "int16",
    "i32": "int32",
    "i64": "int64",
    "u8": "uint8",
    "bool": "bool",
}
CODES = {name: code for code, name in enumerate(LONG_NAMES, 1)}
BY_CODE = dict(enumerate(LONG_NAMES, 1))
_BY_LONG_NAME = {long: name for name, long in LONG_NAMES.items()}

# What holds each in NumPy, which has no bf16 of its own.
STORAGE = {name: np.dtype("int16" if name == "bf16" else long) for name, long in LONG_NAMES.items()}

HALVES = ("f16", "bf16")
FLOATS = (*HALVES, "f32", "f64")
_ORDER = ("bool", "u8", "i8", "i16", "i32", "i64", *FLOATS)

Shape = tuple[int, ...]


class Type(NamedTuple):
    dtype: str
    shape: Shape

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


@functools.lru_cache(256)
def name_of(dtype: Any) -> str:
    """Takes "f32", "float32", or a dtype of NumPy's or PyTorch's."""
    text = str(dtype).removeprefix("torch.")
    if isinstance(dtype, (type, np.dtype)):
        text = np.dtype(dtype).name
    if text in LONG_NAMES or text in _BY_LONG_NAME:
        return _BY_LONG_NAME.get(text, text)
    raise InvalidArgument(f"opmux has no dtype {text}; it has {', '.join(LONG_NAMES)}")


def category(dtype: str) -> int:
    return 2 if dtype in FLOATS else int(dtype != "bool")


def _join(a: str, b: str) -> str:
    if {a, b} == {"u8", "i8"}:
        return "i16"
    return "f32" if {a, b} == set(HALVES) else max(a, b, key=_ORDER.index)


def promote(tiers: Iterable[Iterable[str]]) -> str:
    """Takes the dtypes of tensors, of rank-0 tensors and of numbers.

    A later tier counts only if it is of a higher category: bool, integer, float.
    """
    joined = [functools.reduce(_join, tier) for tier in map(list, tiers) if tier]
    return max(joined, key=category)


def numpy_dtype(dtype: str) -> "np.dtype[Any]":
    """The dtype that users' arrays have, where STORAGE is the one that holds its bits."""
    if dtype != "bf16":
        return STORAGE[dtype]
    try:
        # A fork takes this lock first, so a thread that holds another must not wait for it.
        with contextlib.nullcontext() if "ml_dtypes" in sys.modules else forks.IMPORTING:
            import ml_dtypes
    except ImportError:
        raise InvalidArgument(
            "NumPy has no bf16; install ml_dtypes, pass torch tensors, or convert with .float()"
        ) from None
    bf16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return bf16


def scalar_array(number: Any, dtype: str) -> "np.ndarray[Any, Any]":
    """A rank-0 array of any dtype but bf16."""
    try:
        if dtype in FLOATS:
            with np.errstate(over="ignore"):
                return np.array(float(number), STORAGE[dtype])
        if dtype == "bool":
            return np.array(bool(number))
        limits = np.iinfo(STORAGE[dtype])
        if limits.min <= number <= limits.max:
            return np.array(int(number), STORAGE[dtype])
    except (OverflowError, TypeError):
        pass
    raise InvalidArgument(f"{number} does not fit {dtype}; convert the tensor first")
