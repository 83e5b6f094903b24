"""Users' arrays, of whichever library, as NumPy views; and the way back."""

import sys
from typing import Any

import numpy as np

from opmux._core.dtypes import STORAGE, Shape, Type, name_of, numpy_dtype
from opmux.errors import InvalidArgument

Array = np.ndarray[Any, Any]


class Tensor:
    """`array` has the dtype's storage type and any layout. `source` is what the user passed.

    PyTorch may give a tensor other memory, as `share_memory_()` does, and the view then dangles.
    So after user code has run, look at `source` again before touching `array`.
    """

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

    def __init__(self, owner: object, name: str, torch: bool) -> None:
        self.dtype = ""
        self.shape: Shape = ()
        self.owner = owner
        self.name = name
        self.torch = torch

    @property
    def source(self) -> "Kept":
        return self

    def __repr__(self) -> str:
        return f"Kept({Type(self.dtype, self.shape)})"


class Memory:
    """Memory at an address, for np.asarray. The array's views keep this and `owner` alive."""

    def __init__(
        self, owner: object, address: int, dtype: str, shape: Shape, strides: Shape | None = None
    ) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            "data": (address, False),
            "typestr": _TYPESTR[dtype],
            "shape": shape,
            "strides": strides,
        }


_TYPESTR = {name: dtype.str for name, dtype in STORAGE.items()}


def address_of(array: Array) -> int:
    address: int = array.__array_interface__["data"][0]
    return address


def _from_torch(torch: Any, tensor: Any, source: Any) -> Tensor:
    """It avoids `tensor.numpy()`, after which the tensor could never be resized."""
    if not tensor.is_cpu or tensor.layout is not torch.strided or tensor.is_nested:
        kind = "nested" if tensor.is_nested else tensor.layout
        raise InvalidArgument(f"a tensor is {kind} on {tensor.device}; pass a dense one on the CPU")
    dtype, shape, negated = name_of(tensor.dtype), tuple(tensor.shape), tensor.is_neg()
    if negated:
        tensor = tensor.resolve_neg()
    try:
        address = tensor.data_ptr()
    except RuntimeError:
        address = 0
    if 0 in shape:
        array = np.empty(shape, STORAGE[dtype])
    elif address:
        size = STORAGE[dtype].itemsize
        strides = None if tensor.is_contiguous() else tuple([n * size for n in tensor.stride()])
        array = np.asarray(Memory(tensor, address, dtype, shape, strides))
    else:
        raise InvalidArgument(f"a {type(tensor).__name__} has no memory; pass a plain tensor")
    if negated:
        array.flags.writeable = False  # It is a copy, so an update would be lost.
    return Tensor(array, dtype, source, isinstance(source, torch.Tensor))


def adapt(source: Any) -> Tensor | None:
    """None if it is no tensor. It copies nothing."""
    if isinstance(source, np.ndarray):
        if type(source) is not np.ndarray and hasattr(source, "mask"):
            raise InvalidArgument("an array is masked; fill it first, with .filled()")
        if isinstance(source, np.matrix):
            raise InvalidArgument("a np.matrix has other operators; convert it with np.asarray")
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


def refuse_gradients(tensor: Tensor | Kept) -> None:
    source: Any = tensor.source
    if getattr(source, "requires_grad", False) and sys.modules["torch"].is_grad_enabled():
        raise InvalidArgument(
            "a tensor requires grad, and opmux computes no gradients; "
            "detach it, or call under torch.no_grad()"
        )


def export(array: Array, dtype: str, torch: bool) -> Any:
    """The array as users get it."""
    if not torch:
        return array.view(numpy_dtype(dtype)) if dtype == "bf16" else array
    library = sys.modules["torch"]
    tensor = library.from_numpy(array)
    return tensor.view(library.bfloat16) if dtype == "bf16" else tensor


def mark_changed(tensors: list[Any]) -> None:
    """Tells autograd, as PyTorch's own in-place ops do."""
    increment = sys.modules["torch"].autograd.graph.increment_version
    try:
        increment(tensors)
    except (RuntimeError, TypeError):  # Before PyTorch 2.5 it takes one at a time.
        for tensor in tensors:
            increment(tensor)
