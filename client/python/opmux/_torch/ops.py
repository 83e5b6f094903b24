"""`opmux.ops` on torch tensors: each of the daemon's ops as PyTorch's equivalent.

PyTorch's machinery then captures them along with the rest of the function.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from opmux._core import tree
from opmux._core.dtypes import LONG_NAMES, Type, name_of, scalar_array
from opmux._graph.graph import Graph, current
from opmux._graph.symbol import Symbol
from opmux._ops import OPS
from opmux._torch.layer_equivalents import LAYER_EQUIVALENTS


def _dtype(name: str) -> Any:
    return getattr(torch, LONG_NAMES[name])


def _interpolate(x: Any, size: Any, mode: str, antialias: bool) -> Any:
    """PyTorch takes only rank 4."""
    planes = x[(None,) * (4 - x.ndim)] if x.ndim <= 4 else x.flatten(0, -4)
    resized = F.interpolate(planes, size, mode=mode, antialias=antialias)
    return resized[(0,) * (4 - x.ndim)] if x.ndim <= 4 else resized.unflatten(0, x.shape[:-3])


def _matmul(a: Any, b: Any, transpose_a: bool, transpose_b: bool) -> Any:
    return (a.mT if transpose_a and a.ndim > 1 else a) @ (b.mT if transpose_b and b.ndim > 1 else b)


def _over_all(function: Callable[..., Any]) -> Callable[..., Any]:
    def reduce(x: Any, dim: Any = None, keepdim: bool = False) -> Any:
        return function(x, list(range(x.ndim)) if dim is None else dim, keepdim)

    return reduce


def _prod(x: Any, dim: Any, keepdim: bool) -> Any:
    for each in sorted([d % max(x.ndim, 1) for d in np.atleast_1d(dim).tolist()], reverse=True):
        x = x.prod(each, keepdim)
    return x


# Where it is not torch's or F's function of the same name, with the attributes as keywords.
_EQUIVALENTS: dict[str, Callable[..., Any]] = {
    **LAYER_EQUIVALENTS,
    "cast": lambda x, dtype: x.to(_dtype(dtype)),
    "trunc_divide": lambda a, b: torch.div(a, b, rounding_mode="trunc"),
    "lerp": lambda a, b, weight: torch.lerp(*[each.to(a.dtype) for each in (a, b)], weight),
    "prelu": lambda x, weight: torch.where(x > 0, x, x * weight),
    "matmul": _matmul,
    "layer_norm": lambda x, *rest, eps: F.layer_norm(x, x.shape[-1:], *rest, eps=eps),
    "rms_norm": lambda x, *rest, eps: F.rms_norm(x, x.shape[-1:], *rest, eps=eps),
    "interpolate": _interpolate,
    "embedding": F.embedding,
    "norm": lambda x, p, **rest: torch.linalg.vector_norm(x, p, **rest),
    **{name: _over_all(getattr(torch, name)) for name in ("amax", "amin", "logsumexp", "mean")},
    **{name: _over_all(getattr(torch, name)) for name in ("all", "any", "sum")},
    "prod": _over_all(_prod),
    "cat": lambda *tensors, dim: torch.cat(tensors, dim),
    "stack": lambda *tensors, dim: torch.stack(tensors, dim),
    "reshape": lambda x, shape: x.reshape(shape),
    "expand": lambda x, shape: x.expand(shape),
    "slice": lambda x, **where: torch.ops.aten.slice(x, **where),
    "index_select": lambda x, index, dim: x.index_select(dim, index),
    "gather": lambda x, index, dim: x.gather(dim, index.long()),
}


class _Eager(Graph):
    """Applies each op at once, to real or fake tensors, where its base class would record it."""

    def __init__(self) -> None:
        super().__init__((), (), Symbol, name_of(torch.get_default_dtype()))
        self.tensors: list[torch.Tensor] = []

    def _put(self, tensor: torch.Tensor) -> int:
        self.tensors.append(tensor)
        return self.add(Type(name_of(tensor.dtype), tuple(tensor.shape)))

    def apply(
        self, op: str, inputs: tuple[int, ...], dtypes: Sequence[str], attrs: dict[str, Any]
    ) -> tuple[int, ...]:
        function = _EQUIVALENTS.get(op) or getattr(torch, op, None) or getattr(F, op)
        given = {name: value for name, value in attrs.items() if value is not None}
        made = function(*[self.tensors[each] for each in inputs], **given)
        results = zip(made if isinstance(made, tuple) else [made], dtypes, strict=True)
        return tuple(self._put(tensor.to(_dtype(dtype))) for tensor, dtype in results)

    def capture(self, source: Any) -> int | None:
        if isinstance(source, np.ndarray):
            source = torch.tensor(source)
        return self._put(source) if isinstance(source, torch.Tensor) else None

    def scalar(self, number: Any, dtype: str) -> int:
        if not isinstance(number, (torch.SymInt, torch.SymFloat)):
            number = scalar_array(number, dtype).item()
        return self._put(torch.scalar_tensor(number, dtype=_dtype(dtype)))


def call_op(name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    operands: list[Any] = []
    tree.outline_of((args, kwargs), operands.append)
    if not any(map(torch.is_tensor, operands)):
        current()  # It raises, unless a function with NumPy arguments is being traced.
    if name in ("bernoulli", "multinomial"):
        return getattr(torch, name)(*args, **kwargs)
    if torch.overrides.has_torch_function(operands):  # A mode sees one op, not its insides.
        return torch.overrides.handle_torch_function(call_op, operands, name, args, kwargs)
    graph = _Eager()
    with graph.recording(), torch.autocast("cpu", enabled=False):
        return tree.map_leaves(OPS[name](*args, **kwargs), lambda each: graph.tensors[each.id])


torch.compiler.allow_in_graph(call_op)
