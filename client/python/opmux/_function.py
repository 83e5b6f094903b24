"""What can be run, and how it is bound to a call's arguments."""

import functools
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from opmux import _graph, _torch, _tree, _wire
from opmux._dtypes import CODES, FLOATS, HALVES, Type, scalar_array
from opmux._tensors import Kept, Tensor, adapt
from opmux._trace import Arguments, Callee, Trace
from opmux.errors import InvalidArgument, TraceError
from opmux.v1 import opmux_pb2 as pb

_MOST_KINDS = 256
_MOST_TRACES_OF_A_KIND = 64


class Call:
    """One op of a batch, with its tensors and where its results go."""

    def __init__(
        self,
        callee: Callee,
        arguments: Arguments,
        inputs: list[Tensor | Kept],
        types: Sequence[Type | None],
        result: _tree.Outline,
        trace: Trace | None = None,
    ) -> None:
        self.callee = callee
        self.arguments = arguments
        self.inputs = inputs
        self.types = types  # None where only the daemon knows.
        self.result = result
        self.trace = trace
        self.targets: list[Tensor | Kept | None] = [None] * len(types)
        self.out: Any = None
        self.torch = any(tensor.torch for tensor in arguments.tensors)

    def write_to(self, output: int, target: Tensor | Kept) -> None:
        wanted, own = self.types[output], Type(target.dtype, target.shape)
        if wanted is not None and wanted != own:
            raise InvalidArgument(f"a result of {wanted} cannot be written to a tensor of {own}")
        if isinstance(target, Tensor) and not (
            target.array.flags.writeable and (all(target.array.strides) or target.array.size < 2)
        ):
            raise InvalidArgument("a result cannot be written to a read-only or expanded array")
        self.targets[output] = target

    def write_result_to(self, out: Any) -> None:
        def visit(leaf: tuple[str, Any], item: Any) -> None:
            if leaf[0] != "output":
                if leaf[0] == "argument" and item is not self.arguments.tensors[leaf[1]].source:
                    raise InvalidArgument("out= cannot redirect what is changed in place")
                return
            target = item if isinstance(item, Kept) else adapt(item)
            if target is None:
                raise InvalidArgument(f"out= has a {type(item).__name__} where a tensor belongs")
            self.write_to(leaf[1], target)

        if not _tree.pair_leaves(self.result, out, visit):
            raise InvalidArgument("out= must have the lists and dicts that the result has")
        self.out = out

    def given(self, leaf: tuple[str, Any]) -> Any:
        """A leaf of the result that is no output."""
        return self.arguments.tensors[leaf[1]].source if leaf[0] == "argument" else leaf[1]

    def assemble(self, outputs: Sequence[Any]) -> Any:
        if self.out is not None:
            return self.out
        return _tree.rebuild(
            self.result, lambda leaf: outputs[leaf[1]] if leaf[0] == "output" else self.given(leaf)
        )


class Function:
    """A Python function that the daemon runs. Called directly, it is the plain function."""

    def __init__(self, body: Callable[..., Any]) -> None:
        functools.update_wrapper(self, body, updated=())
        self._body = body
        self._name: str = getattr(body, "__name__", type(body).__name__)
        self._traces: dict[_tree.Outline, list[Trace]] = {}
        self._traces_of_objects: dict[int, dict[_tree.Outline, list[Trace]]] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._body(*args, **kwargs)

    def __get__(self, instance: Any, owner: Any = None) -> "Function":
        if instance is None:
            return self
        # Each object has its own traces, since its attributes become constants.
        if id(instance) not in self._traces_of_objects:
            weakref.finalize(instance, self._traces_of_objects.pop, id(instance), None)
        bound = Function(self._body.__get__(instance))
        bound._traces = self._traces_of_objects.setdefault(id(instance), {})
        return bound

    def __reduce__(self) -> str | tuple[Any, ...]:
        if getattr(_global(self._body), "_body", None) is self._body:
            return str(self._body.__qualname__)
        return Function, (self._body,)

    def _trace_for(self, arguments: Arguments, shapes: Any) -> tuple[Trace, list[Any]]:
        known = self._traces.get(arguments.outline, [])
        for trace in known:
            if not trace.graph.reads_shapes or trace.shapes == shapes:
                numbers = trace.graph.tape.replay(arguments.numbers)
                if numbers is not None:
                    return trace, numbers
        trace = Trace(self._body, self._name, arguments)
        if len(self._traces) >= _MOST_KINDS:
            self._traces.clear()
        self._traces[arguments.outline] = [trace, *known[: _MOST_TRACES_OF_A_KIND - 1]]
        return trace, trace.graph.tape.values

    def bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Call:
        arguments = Arguments(args, kwargs)
        tensors = arguments.tensors
        shapes = tuple([tensor.shape for tensor in tensors])
        trace, numbers = self._trace_for(arguments, shapes)
        callee, passed = trace.call
        inputs = [
            tensors[each] if each < len(tensors) else number_input(trace, each, numbers)
            for each in passed
        ]
        call = Call(callee, arguments, inputs, trace.types_for(shapes), trace.result, trace)
        for output, argument in trace.updates:
            call.write_to(output, tensors[argument])
        return call

    def define(self, args: Sequence[Any], kwargs: dict[str, Any]) -> pb.OpDefinition:
        """For other clients, who pass tensors of any shapes and nothing else."""
        arguments = Arguments(args, kwargs)
        examples = [each for each in args if adapt(each) is not None]
        if len(examples) != len(arguments.tensors):
            raise TraceError(
                "give a separate example for each input, by position and in no list or dict"
            )
        trace = Trace(self._body, self._name, arguments, fix_numbers=True)
        if trace.updates:
            raise TraceError(f"{self._name} changes an argument in place; return the new tensor")
        if trace.graph.reads_shapes:
            raise TraceError(
                f"{self._name} reads a shape, so it would be wrong for others; "
                "use -1, flatten, unflatten, select or ones_like instead"
            )
        definition = trace.definition(range(len(examples)))
        for tensor in arguments.tensors:
            definition.input_types.add(dtype=CODES[tensor.dtype], rank=len(tensor.shape))
        return definition


def _global(body: Any) -> Any:
    found: Any = sys.modules.get(getattr(body, "__module__", ""))
    for name in getattr(body, "__qualname__", "").split("."):
        found = getattr(found, name, None)
    return found


def number_input(trace: Trace, tensor: int, numbers: Sequence[Any]) -> Tensor:
    dtype = trace.graph.types[tensor].dtype
    return Tensor(scalar_array(numbers[trace.graph.numbers[tensor]], dtype), dtype)


def function(body: Callable[..., Any]) -> Function:
    """Traces `body` once for each kind of arguments. Tensors that it captures are copied then."""
    if not callable(body):
        raise TraceError(f"an op is a name or a function, not a {type(body).__name__}")
    return body if isinstance(body, Function) else Function(body)


class Named:
    """An op that only the daemon knows: a registered one, a plugin's, or a chosen version."""

    def __init__(self, name: str, version: str, outputs: int) -> None:
        self._name, self._version, self._outputs = name, version, outputs
        leaves = tuple((None, None, ("output", i)) for i in range(outputs))
        self._result: _tree.Outline = leaves[0] if outputs == 1 else (tuple, None, leaves)
        self._plain = self._callee({})

    def _callee(self, attrs: dict[str, Any]) -> Callee:
        attrs = {key: _graph.plain(value) for key, value in attrs.items() if value is not None}
        heading = _wire.make_op(self._name, attrs, self._version).SerializeToString()
        return Callee(self._name, heading)

    def bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Call:
        if any(isinstance(each, dict) for each in _tree.containers(args)):
            raise InvalidArgument(f"{self._name} takes its inputs by position, not in a dict")
        arguments = Arguments(args, {})
        dtypes = [tensor.dtype for tensor in arguments.tensors]
        inputs: list[Tensor | Kept] = []

        def add(leaf: tuple[Any, ...]) -> None:
            if leaf[0] == "fixed":
                raise InvalidArgument(f"{self._name} takes tensors and numbers, not {leaf[1]!r}")
            if leaf[0] == "tensor":
                return inputs.append(arguments.tensors[leaf[1]])
            fitting = [each for each in dtypes if leaf[2] is int or each in FLOATS]
            dtype = next(iter(fitting), "i64" if leaf[2] is int else "f32")
            dtype = "f32" if dtype in HALVES else dtype
            return inputs.append(Tensor(scalar_array(arguments.numbers[leaf[1]], dtype), dtype))

        _tree.rebuild(arguments.outline, add)
        callee = self._callee(kwargs) if kwargs else self._plain
        return Call(callee, arguments, inputs, [None] * self._outputs, self._result)


def _built_in(name: str) -> Function:
    op = _torch.OPS[name]

    def body(*args: Any, **kwargs: Any) -> Any:
        if name in ("cat", "stack") and args and not isinstance(args[0], (list, tuple)):
            args = (args,)
        try:
            return op(*args, **kwargs)
        except TraceError:
            raise
        except TypeError as error:
            why = str(error).rpartition("() ")[2]
            raise InvalidArgument(f"{name}: {why}; `opmux ops {name}` describes it") from None

    body.__name__ = name
    return Function(body)


BUILT_IN = {name: _built_in(name) for name in _torch.OPS}
