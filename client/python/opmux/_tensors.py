"""Users' arrays, of whichever library, as NumPy views; and the way back."""

import sys
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from opmux._dtypes import LONG_NAMES, STORAGE, Shape, Type, name_of
from opmux.errors import InvalidArgument

Array = np.ndarray[Any, Any]


class Tensor:
    """`array` has the dtype's storage type and any layout. `source` is what the user passed."""

    __slots__ = ("array", "dtype", "shape", "source", "torch")

    def __init__(self, array: Array, dtype: str, source: Any = None, torch: bool = False) -> None:
        self.array = array
        self.dtype = dtype
        self.shape: Shape = array.shape
        self.source = source
        self.torch = torch

    def tobytes(self) -> bytes:
        """Little-endian and row-major."""
        return self.array.astype(STORAGE[self.dtype], copy=False).tobytes()


class Kept:
    """A tensor that stays in the daemon until this handle is dropped, or its stream ends."""

    def __init__(self, owner: object, name: str, release: Callable[[str], None]) -> None:
        self.dtype = ""
        self.shape: Shape = ()
        self.owner = owner
        self.name = name
        self.torch = False
        weakref.finalize(self, release, name).atexit = False

    @property
    def source(self) -> "Kept":
        return self

    def __repr__(self) -> str:
        return f"Kept({Type(self.dtype, self.shape)})"


def _from_torch(torch: Any, tensor: Any, source: Any) -> Tensor:
    if not tensor.is_cpu or tensor.layout is not torch.strided:
        raise InvalidArgument(
            f"a tensor is {tensor.layout} on {tensor.device}; pass a dense one on the CPU"
        )
    if tensor.requires_grad:
        if torch.is_grad_enabled():
            raise InvalidArgument(
                "a tensor requires grad, and opmux computes no gradients; "
                "detach it, or call under torch.no_grad()"
            )
        tensor = tensor.detach()
    dtype = name_of(tensor.dtype)
    array = (tensor.view(torch.int16) if dtype == "bf16" else tensor).numpy()
    return Tensor(array, dtype, source, source is tensor or isinstance(source, torch.Tensor))


def adapt(source: Any) -> Tensor | None:
    """None if it is no tensor. It copies nothing."""
    if isinstance(source, np.ndarray):
        if type(source) is not np.ndarray and hasattr(source, "mask"):
            raise InvalidArgument("an array is masked; fill it first, with .filled()")
        dtype = name_of(source.dtype)
        array = np.asarray(source)
        return Tensor(array.view(np.int16) if dtype == "bf16" else array, dtype, source)
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(source, torch.Tensor):
        return _from_torch(torch, source, source)
    if not hasattr(type(source), "__dlpack__"):
        return None
    try:
        array = np.from_dlpack(source)
    except (BufferError, RuntimeError) as error:
        if torch is None:
            raise InvalidArgument(f"NumPy cannot read a {type(source).__name__}: {error}") from None
        return _from_torch(torch, torch.from_dlpack(source), source)  # It reads bf16.
    return Tensor(array, name_of(array.dtype), source)


def export(array: Array, dtype: str, torch: bool) -> Any:
    """The array as users get it."""
    if torch:
        import torch as library

        tensor = library.from_numpy(array)
        return tensor.view(library.bfloat16) if dtype == "bf16" else tensor
    if dtype != "bf16":
        return array
    try:
        import ml_dtypes
    except ImportError:
        raise InvalidArgument(
            "NumPy has no bf16; install ml_dtypes, pass torch tensors, or convert with .float()"
        ) from None
    return array.view(getattr(ml_dtypes, LONG_NAMES[dtype]))


def mark_changed(tensors: list[Any]) -> None:
    """Tells autograd, as PyTorch's own in-place ops do."""
    increment = sys.modules["torch"].autograd.graph.increment_version
    try:
        increment(tensors)
    except (RuntimeError, TypeError):  # Before PyTorch 2.5 it takes one at a time.
        for tensor in tensors:
            increment(tensor)


def overlap(arrays: list[Array]) -> bool:
    def lowest(array: Array) -> int:
        reaches = ((n - 1) * stride for n, stride in zip(array.shape, array.strides, strict=True))
        return int(array.__array_interface__["data"][0] + sum(min(each, 0) for each in reaches))

    open_ones: list[Array] = []
    for array in sorted((each for each in arrays if each.size), key=lowest):
        open_ones = [each for each in open_ones if np.may_share_memory(each, array)]
        if any(np.shares_memory(each, array) for each in open_ones):
            return True
        open_ones.append(array)
    return False
