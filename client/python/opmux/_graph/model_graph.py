"""A graph for inputs of any sizes, in which a size is a number that the daemon works out.

Reading `x.shape` here gives Numbers. Arithmetic on them is taped as ever, and where an op needs the
result, the tape's steps become ops on the daemon's `shape`. Where Python needs the value itself,
the tape notes that, and the daemon refuses a call for which it would differ.
"""

import dataclasses
import hashlib
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from opmux._core.dtypes import Shape, Type
from opmux._core.tensors import Tensor, adapt
from opmux._graph.graph import Graph, Node, plain
from opmux._graph.number import Number
from opmux._graph.shapes import result_shapes
from opmux._graph.symbol import Symbol
from opmux._graph.trace import make_op
from opmux.v1 import opmux_pb2 as pb

_OPS = {
    **{name: name for name in "add sub mul neg abs pow eq ne lt le gt ge floor ceil".split()},
    **{"floordiv": "floor_divide", "mod": "remainder", "truediv": "div", "trunc": "trunc"},
    **{"and_": "logical_and", "or_": "logical_or", "sym_not": "logical_not", "round": "round"},
    **{"sym_max": "maximum", "sym_min": "minimum", "max": "maximum", "min": "minimum"},
    **dict.fromkeys(("pos", "index", "int", "float", "bool", "sym_int", "sym_float"), "cast"),
    **dict.fromkeys(("sqrt", "sym_sqrt", "_sym_sqrt"), "sqrt"),
}
_DTYPES = {bool: "bool", int: "i64", float: "f64"}


@dataclasses.dataclass(frozen=True)
class _Size:
    tensor: int
    dim: int
    example: int

    def __call__(self) -> int:
        return self.example


class _Computed(NamedTuple):
    """An attribute whose value is that tensor's."""

    tensor: int


def content_of(tensor: Tensor) -> Any:
    return tensor.dtype, tensor.shape, hashlib.sha256(tensor.tobytes()).digest()


class ModelGraph(Graph):
    symbolic = True

    def __init__(self, tensors: Sequence[Type], default_float: str) -> None:
        super().__init__(tensors, (), Symbol, default_float)
        self._labels: dict[int, str] = {}  # By a node's first output.
        self._constant_sizes: dict[int, Sequence[int | None]] = {}
        self._tensors: dict[int, int] = {}  # For each of the tape's slots that has one.

    def shape_of(self, tensor: int) -> Shape:
        shape = self.types[tensor].shape
        if tensor in self.held:
            return shape
        constant = self._constant_sizes.get(tensor, [None] * len(shape))
        sizes: list[Any] = [
            Number(self.tape, self.tape.record(_Size(tensor, dim, size), (), fix=False))
            if constant[dim] is None
            else size
            for dim, size in enumerate(shape)
        ]
        return tuple(sizes)

    def note_constant_sizes(self, tensor: int, sizes: Sequence[int | None]) -> None:
        self._constant_sizes.setdefault(tensor, sizes)

    def apply(
        self, op: str, inputs: tuple[int, ...], dtypes: Sequence[str], attrs: dict[str, Any]
    ) -> tuple[int, ...]:
        given = {name: value for name, value in attrs.items() if value is not None}
        attrs = {name: self._attribute(value) for name, value in given.items()}
        key = op, inputs, repr(attrs)
        if key not in self._known:
            examples = {name: self._example(value) for name, value in given.items()}
            shapes = result_shapes(op, [self.types[each].shape for each in inputs], examples)
            outputs = tuple(self.add(Type(*each)) for each in zip(dtypes, shapes, strict=False))
            node = Node(op, inputs, outputs, attrs)
            self.nodes.append(node)
            self.producers.update(dict.fromkeys(outputs, node))
            self._known[key], self._labels[outputs[0]] = outputs[0], self.label
        return self.producers[self._known[key]].outputs

    def capture(self, source: Any) -> int | None:
        """Equal tensors become one, so that the graph does not depend on where they lie."""
        if (tensor := adapt(source)) is None:
            return None
        return self._hold(content_of(tensor), lambda: Tensor(tensor.array.copy(), tensor.dtype))

    def scalar(self, number: Any, dtype: str) -> int:
        if not isinstance(number, Number):
            return super().scalar(number, dtype)
        return self._cast(self._tensor_of(number.slot), dtype)

    def require(self, condition: int, tensor: int, message: str) -> int:
        dtype = self.types[tensor].dtype
        return self.apply("require", (condition, tensor), [dtype], {"message": message})[0]

    def assumptions(self) -> Iterator[tuple[int, str]]:
        """What the code so far took for granted of the sizes, as a bool tensor and in words."""
        slot = 0
        while slot < len(self.tape.values):  # Making a tensor may fix further numbers.
            value = self.tape.values[slot]
            if self.tape.is_fixed(slot) and type(value) in _DTYPES:
                same = self._tensor_of(slot), self.scalar(value, _DTYPES[type(value)])
                yield self.apply("eq", same, ["bool"], {})[0], f"{self._describe(slot)} is {value}"
            slot += 1

    def body(
        self, outputs: Sequence[int], name: Callable[[int], str]
    ) -> tuple[list[pb.Op], set[int]]:
        """The ops that those tensors need, and all tensors that are then in use."""
        live, made = set(outputs), []
        for op, reads, writes, attrs in reversed(self.nodes):
            if live.isdisjoint(writes):
                continue
            computed = {key: each.tensor for key, each in attrs.items() if type(each) is _Computed}
            others = {key: each for key, each in attrs.items() if key not in computed}
            made.append(make_op(op, others, "", map(name, reads), map(name, writes)))
            made[-1].attr_tensors.update({key: name(each) for key, each in computed.items()})
            made[-1].label = self._labels[writes[0]]
            live.update(reads, computed.values())
        return made[::-1], live

    def _example(self, attr: Any) -> Any:
        if isinstance(attr, (list, tuple)):
            return [self._example(each) for each in attr]
        return self.tape.values[attr.slot] if isinstance(attr, Number) else plain(attr)

    def _attribute(self, attr: Any) -> Any:
        if isinstance(attr, Number):
            return _Computed(self._tensor_of(attr.slot))
        if not isinstance(attr, (list, tuple)) or not any(isinstance(e, Number) for e in attr):
            return plain(attr)
        items = tuple(self.scalar(each, "i64") for each in attr)
        return _Computed(self.apply("stack", items, ["i64"], {"dim": 0})[0])

    def _cast(self, tensor: int, dtype: str) -> int:
        if self.types[tensor].dtype == dtype:
            return tensor
        return self.apply("cast", (tensor,), [dtype], {"dtype": dtype})[0]

    def _tensor_of(self, slot: int) -> int:
        if slot not in self._tensors:
            self._tensors[slot] = self._compute(slot)
        return self._tensors[slot]

    def _compute(self, slot: int) -> int:
        action, operands = self.tape.step(slot)
        value = self.tape.values[slot]
        if isinstance(action, _Size):
            return self.apply("shape", (action.tensor,), ["i64"], {"dim": action.dim})[0]
        dtype = _DTYPES.get(type(value), "f64" if isinstance(value, float) else "i64")
        op = _OPS.get(getattr(action, "__name__", ""))
        if op is None:
            for each in operands:
                self.tape.record(operator.pos, [Number(self.tape, each)], fix=True)
            return self.scalar(value, dtype)
        tensors = [self._tensor_of(each) for each in operands]
        if op == "cast":
            return self._cast(tensors[0], dtype)
        kinds = {dtype, *(self.types[each].dtype for each in tensors)}
        common = next(each for each in ("f64", "i64", "bool") if each in kinds)
        inputs = tuple(self._cast(each, common) for each in tensors)
        return self._cast(
            self.apply(op, inputs, [dtype if dtype == "bool" else common], {})[0], dtype
        )

    def _describe(self, slot: int, depth: int = 0) -> str:
        action, operands = self.tape.step(slot)
        if isinstance(action, _Size):
            owner = self._labels.get(action.tensor) or "a tensor"
            return f"dimension {action.dim} of {owner}"
        if not operands or depth > 3:
            return str(self.tape.values[slot])
        listed = ", ".join(self._describe(each, depth + 1) for each in operands)
        return listed if _OPS.get(action.__name__) == "cast" else f"{action.__name__}({listed})"
