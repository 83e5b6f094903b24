"""Has PyTorch turn a function into a graph of ATen's ops that changes nothing in place."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.convert_frame import compile_lock
from torch._export.utils import _is_cia_op
from torch._subclasses.functional_tensor import FunctionalTensorMode, dispatch_functionalize
from torch.export.exported_program import _override_composite_implicit_decomp
from torch.fx.experimental.proxy_tensor import make_fx

from opmux._core import forks
from opmux._torch import rules
from opmux._torch.resize import RESIZES
from opmux.errors import TraceError

_aten = torch.ops.aten

forks.hold_off(compile_lock)  # A capture changes PyTorch's tables and classes while it lasts.

# PyTorch takes these apart before any table is asked, into ops that are slower or that fix shapes.
_KEPT_WHOLE = (
    _aten.layer_norm.default,
    _aten.linear.default,
    _aten.matmul.default,
    _aten.one_hot.default,
    _aten.rms_norm.default,
    _aten.scaled_dot_product_attention.default,
    _aten._upsample_bilinear2d_aa.vec,
)
# Core ATen has these, and our ops can express them.
_ALSO_DECOMPOSED = """_native_batch_norm_legit _native_batch_norm_legit_no_training
    native_group_norm native_layer_norm reflection_pad1d reflection_pad2d reflection_pad3d
    replication_pad1d replication_pad2d replication_pad3d grid_sampler_2d
    upsample_bicubic2d upsample_bilinear2d upsample_linear1d upsample_nearest1d upsample_nearest2d
    upsample_nearest3d upsample_trilinear3d _upsample_nearest_exact1d _upsample_nearest_exact2d
    _upsample_nearest_exact3d"""
# Their decompositions round otherwise. On constants, PyTorch itself computes them instead.
_INEXACT = _aten.linspace, _aten.logspace
_FOREACH = "abs add div lerp mul neg sqrt sub"


def _for_each(function: Any, tensors: Sequence[Any], *rest: Any, **named: Any) -> list[Any]:
    columns = [each if isinstance(each, (list, tuple)) else [each] * len(tensors) for each in rest]
    return [function(*row, **named) for row in zip(tensors, *columns, strict=True)]


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    more = get_decompositions([getattr(_aten, name) for name in _ALSO_DECOMPOSED.split()])
    for name in _FOREACH.split():
        packet = getattr(_aten, f"_foreach_{name}")
        overloads = [getattr(packet, each) for each in packet.overloads() if "out" not in each]
        more |= dict.fromkeys(overloads, functools.partial(_for_each, getattr(torch, name)))
    return {
        op: decompose
        for op, decompose in {**core_aten_decompositions(), **more}.items()
        if not rules.find(rules.RULES, op) and not rules.find(rules.SHAPED_RULES, op)
        if op.overloadpacket not in _INEXACT
    }


def _overrides() -> dict[Any, Callable[..., Any]]:
    kept: dict[Any, Any] = dict.fromkeys(_KEPT_WHOLE, lambda *_, **__: NotImplemented)
    return kept | RESIZES


def export_decompositions() -> dict[Any, Callable[..., Any]]:
    """torch.export keeps whole whatever its table lacks."""
    usual = torch.export.default_decompositions().materialize()
    composite = {op: each for op, each in usual.items() if _is_cia_op(op)}
    return composite | decompositions() | _overrides()


@contextlib.contextmanager
def keeping_whole() -> Iterator[None]:
    """It changes PyTorch's tables meanwhile, so it takes the lock of PyTorch's compiler."""
    with compile_lock, _override_composite_implicit_decomp(_overrides()):
        yield


class Aten(NamedTuple):
    """The module gives the function's results, and then the new values of the updated inputs."""

    module: torch.fx.GraphModule
    updated: list[int]
    returned_inputs: dict[int, int]  # For each result that is an input itself, which one.


def to_aten(name: str, function: Callable[..., Sequence[Any]], inputs: Sequence[Any]) -> Aten:
    """The inputs are fake tensors of the current fake mode, and symbolic numbers."""
    updated: list[int] = []
    returned_inputs: dict[int, int] = {}

    def with_updates(*given: Any) -> list[Any]:
        results = list(function(*given))
        tensors = {id(each): i for i, each in enumerate(given) if isinstance(each, torch.Tensor)}
        returned_inputs.update(
            {at: tensors[id(each)] for at, each in enumerate(results) if id(each) in tensors}
        )
        for i in tensors.values():
            inner = given[i].elem
            reshaped = torch._functionalize_has_metadata_mutation(inner)
            if reshaped or torch._functionalize_was_storage_changed(inner):
                raise TraceError(
                    f"{name} gives a tensor another shape or other memory in place; "
                    "return the new tensor, or use copy_"
                )
            if torch._functionalize_has_data_mutation(inner):
                updated.append(i)
        return results + [given[i] for i in updated]

    functional = dispatch_functionalize(with_updates, FunctionalTensorMode())
    with keeping_whole(), enable_python_dispatcher(), torch.no_grad():
        module = make_fx(functional, decompositions())(*inputs)
    module.graph.eliminate_dead_code()
    return Aten(module, updated, returned_inputs)
