"""Refuses what TorchDynamo captures, but what would not behave as in a direct call."""

import operator
from typing import Any

import numpy as np
import torch
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._dynamo.variables import TensorVariable, VariableTracker
from torch._dynamo.variables.base import AttributeMutationNew, ValueMutationNew

from opmux._core.dtypes import name_of, numpy_dtype
from opmux._core.reach import stores_result
from opmux._torch.lowering import hint, type_of
from opmux.errors import TraceError


def refuse_stored_results(name: str) -> None:
    """While a function is captured. Its results arrive after its Python has run, or never."""
    effects = InstructionTranslator.current_tx().output.side_effects

    def visit(variable: Any) -> None:
        if isinstance(variable, TensorVariable) and variable.source is None:
            raise stores_result(name)

    for variable in effects._get_modified_vars():
        if isinstance(variable.mutation_type, (AttributeMutationNew, ValueMutationNew)):
            continue
        if not _is_copied_argument(variable):
            stored = variable, effects.store_attr_mutations.get(variable)
            VariableTracker.visit(visit, stored, side_effects=effects)


def _is_copied_argument(variable: Any) -> bool:
    """The function gets copies of the lists, dicts and dataclasses among its arguments."""
    source = variable.source
    while hasattr(source, "base"):
        if getattr(source, "member", None) == "__class__":
            return False
        source = source.base
    is_argument = getattr(source, "local_name", None) in ("args", "kwargs")
    return is_argument and not isinstance(variable, TensorVariable)


def _is_foreign(node: torch.fx.Node, foreign: set[torch.fx.Node]) -> bool:
    """Whether it is a tensor only in the graph, and an array or a number in a direct call."""
    if node.op == "placeholder":
        return bool(node.meta["grapharg"].pass_arg_as_tensor)
    if getattr(node.target, "__name__", "").startswith("wrapped_"):
        return True
    operands = node.all_input_nodes
    return _is_operator(node) and bool(operands) and foreign.issuperset(operands)


def _is_operator(node: torch.fx.Node) -> bool:
    return getattr(operator, getattr(node.target, "__name__", ""), None) is node.target


def refuse_other_promotion(name: str, module: torch.fx.GraphModule) -> None:
    """`tensor * array` has NumPy's dtype in a direct call, and PyTorch's once it is captured."""
    foreign: set[torch.fx.Node] = set()
    for node in module.graph.nodes:
        if _is_foreign(node, foreign):
            foreign.add(node)
            continue
        operands = sorted(node.all_input_nodes, key=foreign.__contains__)
        fakes = [each.meta.get("example_value") for each in (*operands, node)]
        mixed = len(operands) == 2 and operands[0] not in foreign and operands[1] in foreign
        if not mixed or not _is_operator(node) or not all(map(torch.is_tensor, fakes)):
            continue
        tensor, other, result = fakes
        if node.target is operator.getitem or result is tensor:
            continue
        if other.ndim == 0:
            direct = name_of(torch.result_type(tensor, 1.0 if other.is_floating_point() else 1))
        else:
            direct = name_of(np.result_type(*[numpy_dtype(name_of(x.dtype)) for x in fakes[:2]]))
        captured = name_of(torch.result_type(tensor, other))
        if direct != captured and result.dtype is not torch.bool:
            raise TraceError(
                f"{name} mixes a tensor with an array or a NumPy number, which gives {direct} in a "
                f"direct call and would give {captured} here; convert one of them first"
            )


def refuse_other_results(name: str, module: torch.fx.GraphModule, results: list[Any]) -> None:
    """A few of PyTorch's decompositions give another tensor than the op that they replace."""
    for before, after in zip(module.graph.output_node().args[0], results, strict=True):
        fake = getattr(before, "meta", {}).get("example_value")
        if torch.is_tensor(fake) and type_of(fake) != type_of(after.meta["val"]):
            raise TraceError(f"opmux cannot run {name}: PyTorch decomposes {before} wrongly")


def refuse_rounded_integers(name: str, module: torch.fx.GraphModule, examples: Any) -> None:
    """PyTorch puts a symbolic integer into a new tensor by way of a float."""
    huge = any(isinstance(each, torch.SymInt) and abs(hint(each)) > 2**53 for each in examples)
    if huge and any(node.target in (torch.tensor, torch.as_tensor) for node in module.graph.nodes):
        raise TraceError(f"{name} makes a tensor of an integer beyond 2**53; pass that tensor")
