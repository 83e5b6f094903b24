"""Lowers a graph of ATen's ops to a trace of opmux's, by the rules' table."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import Node
from torch.fx.node import map_arg

from opmux._core.dtypes import Type, name_of
from opmux._graph.graph import Graph, current
from opmux._graph.number import Number, value_of
from opmux._graph.symbol import Symbol, cast, lift
from opmux._graph.trace import Trace, Traces
from opmux._ops import ops
from opmux._torch import rules
from opmux._torch.random_rules import RANDOM_RULES
from opmux.errors import Error, TraceError

_LARGEST_FOLDED = 1024  # Elements. A larger constant is cheaper to compute than to send.
_CHECKED_ALREADY = ("_assert_tensor_metadata", "_assert_scalar", "sym_constrain_range_for_size")
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

_RANDOM = "it draws random numbers; draw them outside and pass them in, and call eval() on a module"
_DATA = "it needs a tensor's elements in Python; use where, or return the tensor"
_ADVICE = {
    **dict.fromkeys(("_assert_async", "_local_scalar_dense", "nonzero"), _DATA),
    "_native_batch_norm_legit_functional": "it is in training mode; call eval() on the module",
}
_LACKING = 'it has no such op; torch.compile(backend="opmux") leaves such steps to PyTorch'


def op_name(node: Node) -> str:
    return str(
        getattr(getattr(node.target, "overloadpacket", node.target), "__name__", node.target)
    )


def is_scalar(node: Node) -> bool:
    """Whether it is arithmetic on sizes and numbers, or reads a size."""
    is_op = isinstance(node.target, torch._ops.OpOverload) and not op_name(node).startswith("sym_")
    return not is_op and isinstance(node.meta.get("val"), (*SYMBOLIC, int, float))


def _label(node: Node) -> str:
    """The module that it came from, as torch.export notes that, and its op."""
    modules = list(node.meta.get("nn_module_stack", {}).values())
    path = modules[-1][0].removeprefix("body").lstrip(".") if modules else ""
    return f"{path or node.name} ({op_name(node)})" if modules else ""


def _is_random(node: Node) -> bool:
    if op_name(node) == "scaled_dot_product_attention":
        return bool(node.args[4] if len(node.args) > 4 else node.kwargs.get("dropout_p"))
    tags = getattr(node.target, "tags", ())
    return torch.Tag.nondeterministic_seeded in tags or op_name(node) == "normal_functional"


def exact(size: Any) -> Any:
    """An int, or an expression that can be compared without tying anything to its value."""
    expr = size if isinstance(size, int) else size.node.expr
    return int(expr) if isinstance(expr, int) or expr.is_number else expr


def _sizes(fake: torch.Tensor) -> list[Any]:
    return list(map(exact, fake.shape))


def _only_restrides(node: Node) -> bool:
    """Libraries set the strides of dimensions of size 1 to suggest a memory format."""
    if node.target is not torch.ops.aten.as_strided.default:
        return False
    old, new = node.all_input_nodes[0].meta["val"], node.meta["val"]
    if _sizes(old) != _sizes(new) or node.args[3:] not in ((), (None,)):
        return False
    strides = zip(_sizes(old), old.stride(), new.stride(), strict=True)
    return all(size == 1 or exact(a) == exact(b) for size, a, b in strides)


def _only_reshapes(node: Node) -> bool:
    """Group norm's decomposition spells a reshape as as_strided."""
    if node.target is not torch.ops.aten.as_strided.default or node.args[3:] not in ((), (None,)):
        return False
    old, new = node.all_input_nodes[0].meta["val"], node.meta["val"]
    for each in (old, new):
        sizes = _sizes(each)
        for dim, stride in enumerate(each.stride()):
            if sizes[dim] != 1 and exact(stride) != math.prod(sizes[dim + 1 :]):
                return False
    return bool(math.prod(_sizes(old)) == math.prod(_sizes(new)))


def hint(size: Any) -> Any:
    """Its value in the call that was captured. Unlike int(), it ties nothing to that value."""
    return size.node.hint if isinstance(size, SYMBOLIC) else size


def type_of(fake: torch.Tensor) -> Type:
    if fake.device.type != "cpu" or fake.layout is not torch.strided:
        raise TraceError(f"a tensor is {fake.layout} on {fake.device}, not dense on the CPU")
    shape = tuple(hint(each) for each in fake.shape)
    if None in shape:
        raise TraceError("the shape of its result depends on the data; use where")
    return Type(name_of(fake.dtype), shape)


class Lowering:
    """One pass over a module's nodes, which adds to the graph that is being recorded.

    Numbers and constants are evaluated only when an op asks for them. So a size that no op needs
    does not tie the trace to its value.
    """

    def __init__(
        self, module: torch.fx.GraphModule, inputs: Sequence[Any], draws: bool = True
    ) -> None:
        """Without `draws`, ops that draw random numbers are refused."""
        self._module, self._draws = module, draws
        self.values = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
        self._constants: dict[Node, Any] = {}
        self._static: dict[Node, bool] = {}  # Nodes that read no input tensor; True if no number.

    def add(self, node: Node) -> None:
        """Takes each node in order, but for the placeholders and the output."""
        if is_scalar(node) or op_name(node) in _CHECKED_ALREADY:
            return
        reads = node.all_input_nodes
        current().label = _label(node)
        if _is_random(node) or not all(each in self._static or is_scalar(each) for each in reads):
            self.values[node] = self._lower(node)
            return
        self._static[node] = all(self._static.get(each, False) for each in reads)
        if not node.users:
            self._constant(node)  # An assertion.

    def value(self, node: Node) -> Any:
        if node not in self.values:
            self.values[node] = self._evaluate(node)
        return self.values[node]

    def _evaluate(self, node: Node) -> Any:
        if is_scalar(node):
            return self._scalar(node)
        if node not in self._static:
            raise TraceError("an input has a dtype, a device or a shape that opmux cannot take")
        fake = node.meta.get("val")
        ruled = isinstance(fake, torch.Tensor) and self._rule(node)
        if ruled and (not self._static[node] or hint(fake.numel()) > _LARGEST_FOLDED):
            return self._lower(node)
        constant = self._constant(node)
        return lift(constant) if isinstance(constant, torch.Tensor) else constant

    def _scalar(self, node: Node) -> Any:
        args: Any = map_arg(node.args, self.value)
        if op_name(node) == "sym_size":
            return args[0].shape[args[1]]
        if op_name(node) == "sym_numel":
            return math.prod(args[0].shape)
        if any(isinstance(each, Symbol) for each in args):
            raise TraceError(f"opmux cannot run {node.target}: its tensors have no strides")
        action: Any = node.target
        if action is torch.sym_sum:
            return sum(args[0])
        number = next((each for each in args if isinstance(each, Number)), None)
        if number is None:
            return action(*args)
        return Number(number.tape, number.tape.record(action, args, fix=False))

    def _constant(self, node: Node) -> Any:
        """PyTorch computes it here, once."""
        if is_scalar(node):
            return value_of(self.value(node))
        if node not in self._constants:
            action: Any = node.target
            if node.op == "get_attr":
                self._constants[node] = operator.attrgetter(action)(self._module)
            elif getattr(action, "namespace", "aten") not in ("aten", "prims"):
                raise TraceError(f"opmux cannot run {action}: {_LACKING}")
            else:
                args, kwargs = map_arg((node.args, node.kwargs), self._constant)
                with unset_fake_temporarily(), torch.autocast("cpu", enabled=False):
                    self._constants[node] = action(*args, **kwargs)
        return self._constants[node]

    @staticmethod
    def _rule(node: Node) -> rules.Rule | None:
        if not isinstance(node.target, torch._ops.OpOverload):
            return None
        return rules.find(rules.RULES, node.target) or rules.find(rules.SHAPED_RULES, node.target)

    def _lower(self, node: Node) -> Any:
        if node.target is operator.getitem:
            return self.value(node.all_input_nodes[0])[node.args[1]]
        if _only_restrides(node):
            return self.value(node.all_input_nodes[0])
        if _only_reshapes(node):
            return ops.reshape(*map_arg(node.args[:2], self.value))
        try:
            rule = self._rule(node)
            if rule is None or _is_random(node) and not self._may_draw(node):
                advice = _RANDOM if _is_random(node) else _ADVICE.get(op_name(node))
                raise TraceError(advice or _LACKING)
            return self._apply(rule, node)
        except (Error, TypeError) as error:
            where = f" in {label}" if (label := _label(node)) else ""
            raise TraceError(f"opmux cannot run {node.target}{where}: {error}") from None

    def _may_draw(self, node: Node) -> bool:
        ruled = rules.find(RANDOM_RULES, node.target) is not None
        return self._draws and ruled and node.kwargs.get("generator") is None

    def _apply(self, rule: rules.Rule, node: Node) -> Any:
        fake = node.meta["val"]
        if not rules.find(rules.SHAPED_RULES, node.target):
            args, kwargs = map_arg((node.args, node.kwargs), self.value)
            result = rule(*args, **kwargs)
        else:

            def argument(*path: int) -> Any:
                found: Any = node.args
                for index in path:
                    found = found[index]
                return map_arg(found, self.value)

            metas = [each.meta.get("val") for each in node.args if isinstance(each, Node)]
            sizes = [_sizes(each) for each in metas if isinstance(each, torch.Tensor)]
            result = rule(sizes, _sizes(fake), type_of(fake).dtype, argument)
        if isinstance(fake, torch.Tensor):
            return _conform(result, fake)
        return [_conform(*each) for each in zip(result, fake, strict=True)]


def _conform(result: Any, fake: torch.Tensor) -> Symbol:
    converted = cast(result, type_of(fake).dtype)
    ours, theirs = converted.tensor_type.shape, fake.shape
    known = [pair for pair in zip(ours, theirs, strict=False) if isinstance(pair[1], int)]
    if len(ours) != len(theirs) or any(a != b for a, b in known):
        raise TraceError(f"its result would be {list(ours)}, where PyTorch's is {list(theirs)}")
    current().note_constant_sizes(
        converted.id, [e if type(e) is int else None for e in _sizes(fake)]
    )
    return converted


class Program:
    """A module of ATen's ops, and its traces. Thread-safe.

    Its operands are tensors and numbers. Its last outputs are the new values of the `updated` ones.
    """

    def __init__(
        self, name: str, module: torch.fx.GraphModule, updated: Sequence[int] = ()
    ) -> None:
        self.name, self._module = name, module
        inputs = module.graph.find_nodes(op="placeholder")
        self.is_tensor = [not is_scalar(each) for each in inputs]
        positions = [i for i, is_tensor in enumerate(self.is_tensor) if is_tensor]
        self.updated = [positions.index(each) for each in updated]  # Counted among the tensors.
        outputs: Any = module.graph.output_node().args[0]
        self.results = list(outputs[: len(outputs) - len(updated)])
        self._updates = outputs[len(self.results) :]
        self._default_float = name_of(torch.get_default_dtype())
        self._traces = Traces()

    def gives_tensor(self, result: int) -> bool:
        node = self.results[result]
        return isinstance(node, Node) and isinstance(node.meta.get("val"), torch.Tensor)

    def trace(
        self, tensors: Sequence[Any], numbers: Sequence[Any], wanted: tuple[int, ...]
    ) -> tuple[Trace, list[Any]]:
        """With the values of its tape's slots. `tensors` have a dtype and a shape.

        `wanted` picks the outputs: a result by its index, and a copy of a tensor by the complement
        of its index. The trace's `result` has the results that are numbers.
        """
        kind = wanted, tuple([(each.dtype, len(each.shape)) for each in tensors])
        found = self._traces.find(kind, tuple([each.shape for each in tensors]), numbers)
        if found is None:
            types = [Type(each.dtype, each.shape) for each in tensors]
            graph = Graph(types, numbers, Symbol, self._default_float)
            with graph.recording():
                trace = self.lower(graph, [Symbol(graph, i) for i in range(len(types))], wanted)
            self._traces.add(kind, trace)
            found = trace, graph.tape.values
        return found

    def start(self, graph: Graph, tensors: Sequence[Symbol]) -> Lowering:
        slots = range(len(self.is_tensor))
        operands = iter(tensors), (Number(graph.tape, slot) for slot in slots)
        return Lowering(self._module, [next(operands[not each]) for each in self.is_tensor])

    def evaluate(self, graph: Graph, tensors: Sequence[Symbol]) -> tuple[Any, list[Symbol]]:
        """Its results, and the new values of the updated operands."""
        lowering = self.start(graph, tensors)
        for node in self._module.graph.nodes:
            if node.op not in ("placeholder", "output"):
                lowering.add(node)
        return map_arg(self.results, lowering.value), list(map(lowering.value, self._updates))

    def lower(self, graph: Graph, tensors: Sequence[Symbol], wanted: Sequence[int]) -> Trace:
        results, updates = self.evaluate(graph, tensors)
        outputs = [lift(results[each]) if each >= 0 else tensors[~each] for each in wanted]
        outputs += updates
        numbers = [None if isinstance(each, Symbol) else each for each in results]
        return Trace(self.name, graph, [each.id for each in outputs], self.updated, numbers)
