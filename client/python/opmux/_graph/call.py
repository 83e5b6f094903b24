"""One op of a batch, bound to its tensors: what a front end hands to the transport."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from opmux._core import tree
from opmux._core.arguments import Arguments
from opmux._core.dtypes import Type
from opmux._core.tensors import Kept, Tensor, adapt, refuse_gradients
from opmux._graph.graph import draw_key
from opmux._graph.trace import Callee, Trace
from opmux.errors import InvalidArgument


class Output(NamedTuple):
    """A leaf of a result that the daemon computes."""

    position: int
    finish: Callable[[Any], Any] | None = None  # Gives it the type that a direct call returns.


class Given(NamedTuple):
    """A leaf of a result that is at hand."""

    value: Any
    updated: bool = False  # Whether it is a tensor that the call changes in place.


class Call:
    """`result` is the outline of what the function returns. Without a callee there is no work."""

    def __init__(
        self,
        callee: Callee | None,
        arguments: Arguments,
        inputs: list[Tensor | Kept],
        types: Sequence[Type | None],
        result: tree.Outline,
    ) -> None:
        self.callee = callee
        self.arguments = arguments
        self.inputs = inputs
        self.types = types  # None where only the daemon knows.
        self.result = result
        self.targets: list[Tensor | Kept | None] = [None] * len(types)
        self.updated: list[Tensor | Kept] = []  # The targets that the function itself changes.
        self.out: Any = None
        self.key: Tensor | None = None  # The input that holds its random key, if it has one.

    def renew(self, changes: dict[str, Any]) -> bool:
        """Whether it still does what the function would, with these keyword arguments.

        If so, its inputs now hold their numbers. A prepared call asks this before each run.
        """
        return not changes

    def write_to(self, output: int, target: Tensor | Kept) -> None:
        wanted, own = self.types[output], Type(target.dtype, target.shape)
        if wanted is not None and wanted != own:
            raise InvalidArgument(f"a result of {wanted} cannot be written to a tensor of {own}")
        if isinstance(target, Tensor) and target.array.size:
            steps = zip(target.shape, target.array.strides, strict=True)
            if not target.array.flags.writeable or any(n > 1 and not step for n, step in steps):
                raise InvalidArgument("a result cannot be written to a read-only or expanded array")
        self.targets[output] = target

    def write_result_to(self, out: Any) -> None:
        def visit(leaf: Output | Given, item: Any) -> None:
            if isinstance(leaf, Given):
                if leaf.updated and item is not leaf.value:
                    raise InvalidArgument("out= cannot redirect what is changed in place")
                if item is not leaf.value and (isinstance(item, Kept) or adapt(item)):
                    raise InvalidArgument(f"out= has a tensor where the result is {leaf.value!r}")
                return
            target = item if isinstance(item, Kept) else adapt(item)
            if target is None:
                raise InvalidArgument(f"out= has a {type(item).__name__} where a tensor belongs")
            refuse_gradients(target)
            self.write_to(leaf.position, target)

        if not tree.pair_leaves(self.result, out, visit):
            raise InvalidArgument("out= must have the lists and dicts that the result has")
        self.out = out

    def assemble(self, outputs: Sequence[Any]) -> Any:
        def fill(leaf: Output | Given) -> Any:
            if isinstance(leaf, Given):
                return leaf.value
            output = outputs[leaf.position]
            return leaf.finish(output) if leaf.finish else output

        return tree.rebuild(self.result, fill) if self.out is None else self.out


class TracedCall(Call):
    """A call of a trace, on these tensors and these values of its tape's slots."""

    def __init__(
        self,
        trace: Trace,
        arguments: Arguments,
        tensors: Sequence[Tensor | Kept],
        numbers: Sequence[Any],
        result: tree.Outline,
    ) -> None:
        callee, passed = trace.call
        drawn = trace.graph.random_key
        key = (
            Tensor(draw_key(arguments.torch), "i64")
            if drawn is not None and drawn in passed
            else None
        )
        inputs = [
            key if key and each == drawn else trace.input(each, tensors, numbers) for each in passed
        ]
        types = trace.types_for(tuple([tensor.shape for tensor in tensors]))
        super().__init__(callee, arguments, inputs, types, result)
        self.trace, self.key = trace, key
        self.updated = [tensors[each] for each in trace.updated]
        for output, tensor in enumerate(self.updated, len(types) - len(self.updated)):
            self.write_to(output, tensor)
        self._holders: list[tuple[int, Any]] = [
            each for each in zip(passed, inputs, strict=True) if each[0] in trace.graph.numbers
        ]

    def renumber(self, numbers: Sequence[Any]) -> bool:
        """Puts other numbers in its inputs. False if the trace does not hold for them."""
        values = self.trace.graph.tape.replay(numbers)
        if values is None:
            return False
        for tensor, holder in self._holders:
            fresh: Any = self.trace.input(tensor, (), values)
            holder.array = fresh.array
        return True
