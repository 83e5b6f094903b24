"""Refuses what TorchDynamo captures, but what would not behave as in a direct call."""

from typing import Any

import torch
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._dynamo.variables import (
    NumpyNdarrayVariable,
    RandomVariable,
    TensorVariable,
    VariableTracker,
)
from torch._dynamo.variables.base import AttributeMutationNew, ValueMutationNew

from opmux._core.reach import stores_result
from opmux._torch.lowering import hint, type_of
from opmux.errors import TraceError


def check_side_effects(name: str, module: torch.fx.GraphModule) -> bool:
    """While a function is captured. Tells whether it stores a tensor that it was given.

    It may not store a result, which arrives after its Python has run, or never.
    """
    effects = InstructionTranslator.current_tx().output.side_effects
    stored: list[Any] = []
    for variable in effects._get_modified_vars():
        if isinstance(variable, RandomVariable):  # Dynamo would repeat that one draw for ever.
            raise TraceError(
                f"{name} shuffles or samples with Python's random; do that outside, and pass the "
                "result as an argument"
            )
        is_new = isinstance(variable.mutation_type, (AttributeMutationNew, ValueMutationNew))
        if not is_new and not _is_copied_argument(variable):
            contents = variable, effects.store_attr_mutations.get(variable)
            VariableTracker.visit(stored.append, contents, side_effects=effects)
    tensors = [each for each in stored if isinstance(each, TensorVariable)]
    # In place of an array, the function has only a stand-in.
    if any(isinstance(each, NumpyNdarrayVariable) for each in tensors):
        raise stores_result(name)
    # `self.mean += x` stores an input again, which is no new tensor.
    inputs = {id(each.meta["example_value"]) for each in module.graph.find_nodes(op="placeholder")}
    computed = [each.as_proxy().node.meta["example_value"] for each in tensors if not each.source]
    if not inputs.issuperset(map(id, computed)):
        raise stores_result(name)
    return bool(tensors)


def draws_in_python() -> bool:
    """Whether the function that is being captured calls Python's random."""
    return bool(InstructionTranslator.current_tx().output.random_calls)


def _is_copied_argument(variable: Any) -> bool:
    """The function gets copies of the lists, dicts and dataclasses among its arguments."""
    source = variable.source
    while hasattr(source, "base"):
        if getattr(source, "member", None) == "__class__":
            return False
        source = source.base
    is_argument = getattr(source, "local_name", None) in ("args", "kwargs")
    return is_argument and not isinstance(variable, TensorVariable)


def refuse_other_results(name: str, module: torch.fx.GraphModule, results: list[Any]) -> None:
    """A few of PyTorch's decompositions give another tensor than the op that they replace."""
    for before, after in zip(module.graph.output_node().args[0], results, strict=True):
        fake = getattr(before, "meta", {}).get("example_value")
        if torch.is_tensor(fake) and type_of(fake) != type_of(after.meta["val"]):
            raise TraceError(f"opmux cannot run {name}: PyTorch decomposes {before} wrongly")


def refuse_rounded_integers(name: str, module: torch.fx.GraphModule, examples: Any) -> None:
    """PyTorch puts a symbolic integer into a constant tensor by way of a float."""
    huge = any(isinstance(each, torch.SymInt) and abs(hint(each)) > 2**53 for each in examples)
    if huge and module.graph.find_nodes(op="get_attr"):
        raise TraceError(f"{name} makes a tensor of an integer beyond 2**53; pass that tensor")
