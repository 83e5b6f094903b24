"""PyTorch's spellings on NumPy arguments: the methods of a tensor, and torch's own functions."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opmux._core.dtypes import FLOATS, STORAGE, name_of, numpy_dtype
from opmux._graph.symbol import Symbol, clone, is_number, lift
from opmux._ops import OPS, ops
from opmux.errors import InvalidArgument, TraceError

Function = Callable[..., Any]


class DType:
    """A traced array's dtype in a function of PyTorch's. It equals any library's, and "f32"."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.is_floating_point = name in FLOATS

    @property
    def dtype(self) -> Any:
        """NumPy converts through this."""
        return numpy_dtype(self._name)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.dtype, name)

    def __repr__(self) -> str:
        return self._name

    def __hash__(self) -> int:
        return hash(self._name)

    def __eq__(self, other: object) -> bool:
        try:
            return self._name == name_of(str(other) if isinstance(other, DType) else other)
        except (InvalidArgument, TypeError):
            return False


def _require(holds: bool, what: str) -> None:
    if not holds:
        raise TraceError(f"opmux cannot trace {what}")


def _to(
    input: Any, *given: Any, copy: bool = False, non_blocking: bool = False, **named: Any
) -> Any:
    result = lift(input)
    for each in (*given, *named.values()):
        if each is not None and str(each) != "cpu":
            elsewhere = type(each).__name__ == "device" or str(each).startswith("cuda")
            _require(not elsewhere, 'a move to a device; use mux.options(device="gpu")')
            result = ops.cast(result, _dtype_like(each))
    return clone(result) if copy else result


def _dtype_like(other: Any) -> Any:
    return other if isinstance(other, type) else getattr(other, "dtype", other)


def _view(input: Any, *shape: Any) -> Any:
    _require(bool(shape), "view() without a shape")
    _require(all(is_number(each) or hasattr(each, "__len__") for each in shape), "view(dtype)")
    return ops.reshape(input, *shape)


def copy_into(input: Symbol, source: Any) -> Any:
    """The source, with the input's dtype, and broadcast to its shape."""
    source = ops.cast(source, input.tensor_type.dtype)
    return ops.where(ops.cast(input, "bool"), source, source)


def _normalized(input: Any, shape: Sequence[int], name: str) -> Any:
    """The input, through a step that fails unless its last dimension has that size."""
    _require(len(shape) == 1, f"{name} over several dimensions; flatten them first")
    return ops.unflatten(input, -1, [operator.index(shape[0])])


def _layer_norm(
    input: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Any:
    return ops.layer_norm(_normalized(input, normalized_shape, "layer_norm"), weight, bias, eps)


def _rms_norm(input: Any, normalized_shape: Any, weight: Any = None, eps: Any = None) -> Any:
    if eps is None:  # Halves are computed in f32.
        eps = float(
            np.finfo(STORAGE["f64" if lift(input).tensor_type.dtype == "f64" else "f32"]).eps
        )
    return ops.rms_norm(_normalized(input, normalized_shape, "rms_norm"), weight, eps)


def _interpolate(
    input: Any, size: Any = None, mode: str = "nearest", antialias: bool = False, **rest: Any
) -> Any:
    _require(lift(input).ndim == 4, "interpolate of other than [N, C, H, W]")
    _require(not any(rest.values()), "interpolate with scale_factor or align_corners; give size")
    return ops.interpolate(input, size, mode, antialias)


def _pad(input: Any, pad: Any, mode: str = "constant", value: float | None = None) -> Any:
    _require(mode == "constant", f"pad in the mode {mode}")
    return ops.pad(input, pad, 0 if value is None else value)


def _embedding(input: Any, weight: Any, max_norm: Any = None, **_about_gradients: Any) -> Any:
    _require(max_norm is None, "embedding with max_norm")
    return ops.embedding(input, weight)


def _prelu(input: Any, weight: Any) -> Any:
    """The weight goes along dimension 1."""
    rank = lift(input).ndim
    return ops.prelu(input, ops.reshape(weight, [-1] + [1] * (rank - 2) if rank else []))


def _softplus(input: Any, beta: float = 1, threshold: float = 20) -> Any:
    _require(threshold >= 20, "softplus with a threshold below 20")
    return ops.softplus(input, beta)


def _dropout(input: Any, p: float = 0.5, training: bool = True) -> Any:
    _require(not training or p == 0, "dropout in training; call eval() on the module")
    return lift(input)


def _vector_norm(x: Any, ord: float = 2, dim: Any = None, keepdim: bool = False) -> Any:
    return ops.norm(x, ord, dim, keepdim)


def _softmax(op: Function, input: Any, dim: Any = None, dtype: Any = None) -> Any:
    _require(dim is not None, "softmax without dim")
    return op(input, dim, dtype)


_CASTS = {"float": "f32", "double": "f64", "half": "f16", "bfloat16": "bf16", "char": "i8"}
_CASTS |= {"short": "i16", "int": "i32", "long": "i64", "byte": "u8", "bool": "bool"}

_SYNONYMS = {"clip": "clamp", "concat": "cat", "mm": "matmul", "bmm": "matmul", "negative": "neg"}
_SYNONYMS |= {"true_divide": "div", "swapaxes": "transpose", "broadcast_to": "expand"}

METHODS: dict[str, Function] = {
    **OPS,
    **{name: OPS[op] for name, op in _SYNONYMS.items()},
    **{name: functools.partial(ops.cast, dtype=dtype) for name, dtype in _CASTS.items()},
    "cpu": lift,
    # Whether that of an argument is a copy depends on its layout, so it may not change in place.
    "contiguous": lambda x: ops.index(x, ...) if lift(x).is_argument else lift(x),
    "hardtanh": lambda x, min_val=-1.0, max_val=1.0: ops.clamp(x, min_val, max_val),
    **dict.fromkeys(("to", "type", "type_as"), _to),
    "clone": clone,
    "detach": lambda x: ops.index(x, ...),
    "view": _view,
    "view_as": lambda x, other: ops.reshape(x, other.shape),
    "reshape_as": lambda x, other: ops.reshape(x, other.shape),
    "expand_as": lambda x, other: ops.expand(x, other.shape),
    "t": lambda x: ops.transpose(x, 0, -1),
    "where": lambda x, condition, other: ops.where(condition, x, other),
    "clamp_min": lambda x, min: ops.clamp(x, min=min),
    "clamp_max": lambda x, max: ops.clamp(x, max=max),
    "prelu": _prelu,
    "copy_": lambda x, source: x.assign(copy_into(x, source)),
    "fill_": lambda x, value: x.assign(ops.full_like(x, value)),
    "zero_": lambda x: x.assign(ops.zeros_like(x)),
}

# Where torch.f(x, ...) or torch.nn.functional.f(x, ...) is not x.f(...).
_FUNCTIONS: dict[str, Function] = {
    "where": ops.where,
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "interpolate": _interpolate,
    "pad": _pad,
    "embedding": _embedding,
    "softplus": _softplus,
    "dropout": _dropout,
    "linalg_vector_norm": _vector_norm,
    "softmax": functools.partial(_softmax, ops.softmax),
    "log_softmax": functools.partial(_softmax, ops.log_softmax),
}

_CHANGE_SHAPE = ("squeeze", "unsqueeze", "transpose", "t", "swapaxes")


def method(name: str) -> Function | None:
    base = name.removesuffix("_")
    if name not in METHODS and base in METHODS and base not in _CHANGE_SHAPE:
        return lambda x, *args, **kwargs: lift(x).assign(METHODS[base](x, *args, **kwargs))
    return METHODS.get(name)


def call(function: Any, *args: Any, **kwargs: Any) -> Any:
    """One of torch's functions, or a method of a real tensor, that was given a traced value."""
    name = function.__name__
    if name == "__getitem__":
        return ops.index(*args)
    if name.startswith("__"):
        return getattr(lift(args[0]), name)(*args[1:])
    kwargs.pop("_stacklevel", None)
    for key in ("out", "dtype"):
        if kwargs.get(key, ...) is None:
            del kwargs[key]
    if kwargs.pop("inplace", False) and name != "dropout":
        name += "_"
    is_method = function.__qualname__.startswith(("Tensor.", "TensorBase.", "_TensorBase."))
    target = _FUNCTIONS[name] if name in _FUNCTIONS and not is_method else method(name)
    if target is None:
        raise TraceError(f"opmux cannot trace {name} on NumPy arguments; pass torch tensors")
    return target(*args, **kwargs)
