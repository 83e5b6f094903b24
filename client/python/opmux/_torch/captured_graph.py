"""What Dynamo calls in place of a graph: it notes the operands, and computes nothing."""

import itertools
import operator
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch

from opmux._core.tensors import adapt
from opmux._graph.number import Number
from opmux._torch import checks, mixed, repairs
from opmux._torch.aten import to_aten
from opmux._torch.lowering import Program, hint

_IN_PLACE = operator.iadd, operator.isub, operator.imul, operator.itruediv

last_call = threading.local()  # Its `seen` is the graph that was called last, with the operands.


class Pending:
    """Stands for a result of the graph."""

    def __init__(self, index: int, finish: Callable[[Any], Any] | None = None) -> None:
        self.index, self.finish = index, finish

    def as_subclass(self, kind: type) -> "Pending":
        return Pending(self.index, operator.methodcaller("as_subclass", kind))


class CapturedGraph:
    """Made while Dynamo captures, when a refusal still comes before any side effect."""

    def __init__(self, name: str, module: torch.fx.GraphModule, examples: Sequence[Any]) -> None:
        self.stores_tensors = checks.check_side_effects(name, module)
        self.draws = checks.draws_in_python()
        mixed.check(name, module)
        repairs.guard_ordered_dicts()
        fakes = [_unwrap_float(each) for each in module.graph.find_nodes(op="placeholder")]
        _drop_data_reassignments(module.graph)
        function = torch.fx.GraphModule(module, module.graph).forward  # It runs no hooks.
        with torch._guards.detect_fake_mode(fakes), torch.inference_mode(False):
            aten = to_aten(name, function, [_own_memory(each) for each in fakes])
        checks.refuse_rounded_integers(name, aten.module, examples)
        self.program = program = Program(name, aten.module, aten.updated)
        self._returned_inputs = aten.returned_inputs
        self._pending = [Pending(i) for i in range(len(program.results))]
        self._numeric = [i for i in range(len(program.results)) if not program.gives_tensor(i)]
        others = {*self._numeric, *aten.returned_inputs}
        self._computed = tuple([i for i in range(len(program.results)) if i not in others])
        with torch._subclasses.fake_tensor.unset_fake_temporarily():
            self._numbers([hint(each) for each in examples])  # It refuses what has no lowering.
        checks.refuse_other_results(name, module, program.results)

    def split(self, operands: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """The tensors and the numbers. Dynamo passes a float in a tensor."""
        tensors = list(itertools.compress(operands, self.program.is_tensor))
        others = itertools.compress(operands, map(operator.not_, self.program.is_tensor))
        return tensors, [each.item() if torch.is_tensor(each) else each for each in others]

    def _numbers(self, operands: Sequence[Any]) -> list[Any]:
        tensors, numbers = self.split(operands)
        trace, values = self.program.trace(list(map(adapt, tensors)), numbers, self._computed)
        return [values[each.slot] if isinstance(each, Number) else each for each in trace.result]

    def __call__(self, *operands: Any) -> list[Any]:
        last_call.seen = self, operands
        results: list[Any] = list(self._pending)
        for at, operand in self._returned_inputs.items():
            results[at] = operands[operand]
        if self._numeric:
            numbers = self._numbers(operands)
            for at in self._numeric:
                results[at] = numbers[at]
        return results


def _unwrap_float(node: torch.fx.Node) -> Any:
    """The input's fake value. A tensor that only carries a float becomes that float."""
    users = list(node.users)
    carrier = node.meta["grapharg"].pass_arg_as_tensor and users
    if not carrier or not all(each.target == "item" for each in users):
        return node.meta["example_value"]
    for each in users:
        each.replace_all_uses_with(node)
        node.graph.erase_node(each)
    return users[0].meta["example_value"]


def _drop_data_reassignments(graph: torch.fx.Graph) -> None:
    """`p.data -= x` updates `p` in place, and then gives it the memory that it has anyway."""
    for node in list(graph.nodes):
        if getattr(node.target, "__name__", "") == "shallow_copy_data_" and not node.users:
            tensor, update = node.args
            data: Any = update.args[0] if update.target in _IN_PLACE else None
            if (
                getattr(data, "target", None) is torch._C._autograd._get_data_attr
                and data.args[0] is tensor
            ):
                graph.erase_node(node)


def _own_memory(fake: Any) -> Any:
    """Inputs are taken not to overlap. Each call checks that for the ones that it updates."""
    if not isinstance(fake, torch.Tensor):
        return fake
    return torch.empty_strided(fake.shape, fake.stride(), dtype=fake.dtype, device=fake.device)
