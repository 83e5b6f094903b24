"""A function's ops for one kind of arguments, in the form that the daemon takes."""

import copy
import dataclasses
import enum
import functools
import hashlib
import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from opmux import _graph, _tree, _wire
from opmux._dtypes import CODES, Shape, Type
from opmux._isinstance import values_pass_for_tensors
from opmux._number import Number
from opmux._shapes import result_shape
from opmux._tensors import Kept, Tensor, adapt
from opmux._value import Value, emit, lift
from opmux.errors import TraceError
from opmux.v1 import opmux_pb2 as pb


class Arguments:
    """Taken apart into tensors, numbers and an outline, which has all else that a trace follows."""

    __slots__ = ("_seen", "numbers", "outline", "tensors")

    def __init__(self, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.tensors: list[Tensor | Kept] = []
        self.numbers: list[float] = []
        self._seen: dict[int, tuple[Any, ...]] = {}
        self.outline = _tree.outline_of((args, kwargs), self._leaf)

    def _leaf(self, item: Any) -> tuple[Any, ...]:
        if isinstance(item, np.generic):
            item = item.item()
        if type(item) is float or type(item) is int:
            self.numbers.append(item)
            return "number", len(self.numbers) - 1, type(item)
        if id(item) in self._seen:
            return self._seen[id(item)]
        tensor = item if isinstance(item, Kept) else adapt(item)
        if tensor is not None:
            leaf = "tensor", len(self.tensors), tensor.dtype, len(tensor.shape), tensor.torch
            self.tensors.append(tensor)
            self._seen[id(item)] = leaf
            return leaf
        fixed = (bool, str, enum.Enum, type, np.dtype, type(None))
        if isinstance(item, fixed) or type(item).__name__ == "dtype":
            return "fixed", item, type(item)
        raise TraceError(
            f"an argument is a {type(item).__name__}; pass tensors, numbers, strings and dtypes, "
            "or lists, tuples and dicts of them"
        )


@dataclasses.dataclass(frozen=True, eq=False)
class Callee:
    """What one op of a batch calls."""

    name: str
    heading: bytes  # An Op without its operands.
    definition: bytes = b""  # A field of the request, for when the daemon lacks it.


def _same_items(a: Any, b: Any) -> bool:
    if isinstance(a, dict):
        return list(a) == list(b) and _same_items(list(a.values()), list(b.values()))
    return len(a) == len(b) and all(x is y for x, y in zip(a, b, strict=True))


class Trace:
    """Immutable once made."""

    def __init__(
        self, body: Callable[..., Any], name: str, arguments: Arguments, fix_numbers: bool = False
    ) -> None:
        self.name = name
        self.shapes = tuple(tensor.shape for tensor in arguments.tensors)
        self.graph = graph = _graph.Graph(
            [Type(tensor.dtype, tensor.shape) for tensor in arguments.tensors],
            arguments.numbers,
            any(tensor.torch for tensor in arguments.tensors),
        )
        self.outputs: list[int] = []
        self.updates: list[tuple[int, int]] = []  # (output, argument) of what changes in place.
        token = _graph.TRACING.set(graph)
        try:
            self.result = self._record(body, arguments, fix_numbers)
        finally:
            _graph.TRACING.reset(token)
        if not self.outputs:
            raise TraceError(f"{name} returns no tensor, and changes none in place")

        live = set(self.outputs)
        self.nodes: list[_graph.Node] = []
        for node in reversed(graph.nodes):
            if not live.isdisjoint(node.outputs):
                self.nodes.append(node)
                live.update(node.inputs)
        self.nodes.reverse()
        self._constants = [each for each in graph.constants if each in live]
        self.inputs = [each for each in (*range(len(self.shapes)), *graph.numbers) if each in live]
        self.types_for = functools.lru_cache(256)(self._types_for)

    def _record(self, body: Callable[..., Any], arguments: Arguments, fix: bool) -> _tree.Outline:
        values = [Value(self.graph, i, is_argument=True) for i in range(len(self.shapes))]

        def stand_in(leaf: tuple[Any, ...]) -> Any:
            kind, which = leaf[:2]
            if kind == "number":
                return arguments.numbers[which] if fix else Number(self.graph.tape, which)
            return values[which] if kind == "tensor" else which

        args, kwargs = _tree.rebuild(arguments.outline, stand_in)
        before = [(each, copy.copy(each)) for each in _tree.containers((args, kwargs))]
        with values_pass_for_tensors():
            returned = body(*args, **kwargs)
        handed_back = {id(each) for each in _tree.containers(returned)}
        if not all(id(now) in handed_back or _same_items(now, then) for now, then in before):
            raise TraceError(
                f"{self.name} assigns to a list or dict that it was given, which the caller would "
                "not see; return it, or change its tensors in place"
            )
        changed = {id(value): i for i, value in enumerate(values) if value.id != i}

        def result_leaf(item: Any) -> Hashable:
            if item is None or isinstance(item, str):
                return "fixed", item
            if id(item) in changed:
                return "argument", changed[id(item)]
            self._add_output(lift(item))
            return "output", len(self.outputs) - 1

        result = _tree.outline_of(returned, result_leaf)
        for argument in changed.values():
            self.updates.append((len(self.outputs), argument))
            self._add_output(values[argument])
        return result

    def _add_output(self, value: Value) -> None:
        if value.id not in self.graph.producers:  # A body needs an op, and this one is a copy.
            value = emit("cast", value.tensor_type.dtype, value, dtype=value.tensor_type.dtype)
        self.outputs.append(value.id)

    def _types_for(self, shapes: tuple[Shape, ...]) -> list[Type]:
        types = self.graph.types
        if shapes == self.shapes:
            return [types[each] for each in self.outputs]
        known = [*shapes, *(each.shape for each in types[len(shapes) :])]
        for node in self.nodes:
            shape = result_shape(node.op, [known[each] for each in node.inputs], node.attrs)
            for each in node.outputs:
                known[each] = shape
        return [Type(types[each].dtype, known[each]) for each in self.outputs]

    def definition(self, inputs: Sequence[int]) -> pb.OpDefinition:
        names = "t{}".format
        made = pb.OpDefinition(inputs=map(names, inputs), outputs=map(names, self.outputs))
        made.body.extend(
            _wire.make_op(op, attrs, "", map(names, reads), map(names, writes))
            for op, reads, writes, attrs in self.nodes
        )
        for each in self._constants:
            dtype, shape = self.graph.types[each]
            data = self.graph.constants[each]
            made.constants.add(name=names(each), dtype=CODES[dtype], shape=shape, data=data)
        return made

    @functools.cached_property
    def call(self) -> tuple[Callee, Sequence[int]]:
        """With the tensors to pass it. A single op needs no definition."""
        if len(self.nodes) == 1 and not self._constants:
            op, reads, writes, attrs = self.nodes[0]
            if list(writes) == self.outputs:
                return Callee(op, _wire.make_op(op, attrs).SerializeToString()), reads
        made = self.definition(self.inputs)
        # Named by its content, so that clients share it, and never disagree on what it means.
        digest = hashlib.sha256(made.SerializeToString(deterministic=True)).hexdigest()[:32]
        made.name = f"{re.sub(r'[^A-Za-z0-9_]', '', self.name)[:64] or 'function'}.{digest}"
        heading = _wire.make_op(made.name, {}, "=1.0.0").SerializeToString()
        number = pb.ExecuteBatchRequest.DEFINITIONS_FIELD_NUMBER
        definition = _wire.field(number, made.SerializeToString(deterministic=True))
        return Callee(made.name, heading, definition), self.inputs
