"""A finished graph, in the form that the daemon takes, and the cache of such graphs."""

import dataclasses
import functools
import hashlib
import math
import re
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from opmux._core.cached import cached
from opmux._core.dtypes import CODES, Shape, Type, scalar_array
from opmux._core.tensors import Kept, Tensor
from opmux._graph.definition import Definition
from opmux._graph.graph import KEY_INPUT, KEY_TYPE, Graph, Node
from opmux._graph.shapes import result_shapes
from opmux.errors import InvalidArgument, TraceError
from opmux.v1 import opmux_pb2 as pb

_MOST_BYTES = 8 << 20
_MOST_KINDS = 256
_MOST_TRACES_OF_A_KIND = 64


def make_op(
    name: str,
    attrs: dict[str, Any],
    version: str = "",
    inputs: Iterable[str] = (),
    outputs: Iterable[str] = (),
) -> pb.Op:
    made = pb.Op(op=name, version=version, inputs=inputs, outputs=outputs)
    for key, value in attrs.items():
        made.attrs[key] = str(value) if isinstance(value, float) and math.isinf(value) else value
    return made


@dataclasses.dataclass(frozen=True)
class Callee:
    """What one op of a batch calls."""

    name: str
    heading: bytes  # An Op without its operands.
    definition: bytes = dataclasses.field(default=b"", compare=False)  # For a daemon that lacks it.
    version: str | None = None  # What the user asked for, if only the daemon knows the op.


class Trace:
    """Immutable once made. The last outputs are the new values of the `updated` arguments."""

    def __init__(
        self, name: str, graph: Graph, outputs: Sequence[int], updated: Sequence[int], result: Any
    ) -> None:
        """`result` is the front end's note of what the function returned."""
        self.name, self.graph, self.updated, self.result = name, graph, updated, result
        self.shapes = tuple([each.shape for each in graph.types[: graph.arguments]])
        self.outputs = [self._produced(each) for each in outputs]
        live = set(self.outputs)
        self.nodes: list[Node] = []
        for node in reversed(graph.nodes):
            if not live.isdisjoint(node.outputs):
                self.nodes.append(node)
                live.update(node.inputs)
        self.nodes.reverse()
        self._inputs = sorted(live - graph.producers.keys())
        self.types_for = functools.lru_cache(256)(functools.partial(_types, graph, self.outputs))

    def _produced(self, tensor: int) -> int:
        if tensor in self.graph.producers:
            return tensor
        dtype = self.graph.types[tensor].dtype  # An output needs an op, and this one is a copy.
        return self.graph.apply("cast", (tensor,), [dtype], {"dtype": dtype})[0]

    def _definition(self, inputs: Iterable[int]) -> pb.OpDefinition:
        def names(tensor: int) -> str:
            return KEY_INPUT if tensor == self.graph.random_key else f"t{tensor}"

        made = pb.OpDefinition(inputs=map(names, inputs), outputs=map(names, self.outputs))
        made.body.extend(
            make_op(op, attrs, "", map(names, reads), map(names, writes))
            for op, reads, writes, attrs in self.nodes
        )
        return made

    def snapshot(self) -> Definition:
        """An op for any client and any shapes, which takes the arguments and holds all else."""
        if self.updated:
            raise TraceError(f"{self.name} changes a tensor in place; return the new tensor")
        if not self.outputs:
            raise TraceError(f"{self.name} returns no tensor")
        if self.graph.reads_shapes:
            raise TraceError(
                f"{self.name} reads a shape, so it would be wrong for others; give torch examples, "
                "or use -1, flatten, unflatten, select or ones_like instead"
            )
        inputs = self.graph.arguments
        keys = [each for each in self._inputs if each == self.graph.random_key]
        made = Definition(self._definition([*range(inputs), *keys]))
        for dtype, shape in self.graph.types[:inputs] + [KEY_TYPE] * len(keys):
            made.message.input_types.add(dtype=CODES[dtype], rank=len(shape))
        for each in self._inputs:
            if each >= inputs and each not in keys:
                made.hold(f"t{each}", self.graph.held[each])
        return made

    @cached
    def call(self) -> tuple[Callee | None, Sequence[int]]:
        """The op to call, if there is any work, and the tensors to pass it."""
        if not self.nodes:
            return None, ()
        op, reads, writes, attrs = self.nodes[0]
        if len(self.nodes) == 1 and list(writes) == self.outputs:
            return Callee(op, make_op(op, attrs).SerializeToString()), reads
        made = self._definition(self._inputs)
        # Named by its content, so that clients share it, and never disagree on what it means.
        digest = hashlib.sha256(made.SerializeToString(deterministic=True)).hexdigest()[:32]
        made.name = f"{re.sub(r'[^A-Za-z0-9_]', '', self.name)[:64] or 'function'}.{digest}"
        heading = make_op(made.name, {}, "=1.0.0").SerializeToString()
        return Callee(made.name, heading, made.SerializeToString(deterministic=True)), self._inputs

    def input(
        self, tensor: int, arguments: Sequence[Tensor | Kept], numbers: Sequence[Any]
    ) -> Tensor | Kept:
        """`numbers` are the values of the tape's slots."""
        graph = self.graph
        if tensor < graph.arguments:
            return arguments[tensor]
        if tensor in graph.held:
            return graph.held[tensor]
        dtype = graph.types[tensor].dtype
        return Tensor(scalar_array(numbers[graph.numbers[tensor]], dtype), dtype)


def _types(graph: Graph, outputs: Sequence[int], shapes: tuple[Shape, ...]) -> list[Type]:
    known = [each.shape for each in graph.types]
    if tuple(known[: len(shapes)]) != shapes:
        known[: len(shapes)] = shapes
        for node in graph.nodes:
            made = result_shapes(node.op, [known[each] for each in node.inputs], node.attrs)
            for each, shape in zip(node.outputs, made, strict=False):
                known[each] = shape
        for old, new in graph.same_shapes:
            if known[old] != known[new]:
                raise InvalidArgument(
                    f"a result of the shape {list(known[new])} cannot be stored in place in "
                    f"{list(known[old])}"
                )
    return [Type(graph.types[each].dtype, known[each]) for each in outputs]


class Traces:
    """A bounded cache. Threads may share it; at worst both trace."""

    def __init__(self) -> None:
        self._known: dict[Hashable, list[Trace]] = {}
        self._bytes = 0  # Of the tensors that the traces and their kinds hold.

    def find(
        self, kind: Hashable, shapes: tuple[Shape, ...], numbers: Sequence[Any]
    ) -> tuple[Trace, list[Any]] | None:
        """A trace that holds for these shapes and numbers, with the values of its tape's slots."""
        for trace in self._known.get(kind, ()):
            if not trace.graph.reads_shapes or trace.shapes == shapes:
                values = trace.graph.tape.replay(numbers)
                if values is not None:
                    return trace, values
        return None

    def add(self, kind: Hashable, trace: Trace, size_of_kind: int = 0) -> None:
        size = size_of_kind + sum(each.array.nbytes for each in trace.graph.held.values())
        if len(self._known) >= _MOST_KINDS or self._bytes + size > max(_MOST_BYTES, 4 * size):
            self._known, self._bytes = {}, 0
        self._bytes += size
        self._known[kind] = [trace, *self._known.get(kind, [])[: _MOST_TRACES_OF_A_KIND - 1]]
