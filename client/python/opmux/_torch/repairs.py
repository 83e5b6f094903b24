"""Mends two things that TorchDynamo captures inexactly. A backend calls this while it compiles."""

import collections
import functools
from typing import Any

import torch
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._inductor import inductor_prims


def guard_ordered_dicts() -> None:
    """Dynamo's own guards on an OrderedDict's values and items miss `move_to_end`."""
    effects = InstructionTranslator.current_tx().output.side_effects
    for item in effects.keepalive:
        if isinstance(item, collections.OrderedDict) and len(item) > 1 and effects[item].source:
            install_guard(effects[item].source.make_guard(GuardBuilder.ORDERED_DICT_ORDER_MATCH))


def widen_scaled_updates(module: torch.fx.GraphModule) -> None:
    """Dynamo turns `t.addcmul_(a, b, value=v)` into `fma(a * b, v, t)`, and `addcdiv_` likewise.

    That rounds `a * b` to the dtype of `a` and `b`, where PyTorch keeps it in f32 or wider.
    """
    for node in module.graph.find_nodes(op="call_function", target=inductor_prims.fma):
        term, scale, target = node.args
        if term.target in (torch.mul, torch.div) and list(term.users) == [node]:
            node.target = _add_product if term.target is torch.mul else _add_quotient
            node.args = (target, scale, *term.args)
            module.graph.erase_node(term)
    module.recompile()


def _widened(*tensors: torch.Tensor) -> list[torch.Tensor]:
    dtype = functools.reduce(torch.promote_types, [each.dtype for each in tensors])
    wide = torch.promote_types(dtype, torch.float32) if dtype.is_floating_point else dtype
    return [each.to(wide) for each in tensors]


def _add_product(target: torch.Tensor, scale: Any, a: torch.Tensor, b: torch.Tensor) -> Any:
    target, a, b = _widened(target, a, b)
    return target + scale * a * b


def _add_quotient(target: torch.Tensor, scale: Any, a: torch.Tensor, b: torch.Tensor) -> Any:
    target, a, b = _widened(target, a, b)
    return target + scale * a / b
