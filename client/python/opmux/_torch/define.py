"""Makes a registered op of a module or a function with torch examples, for inputs of any sizes.

Code that branches on a size gives a graph that holds only for some. Where such a branch rules out
the size 1, as `if length > 1` does, the code is captured again with that size, and the daemon
chooses between the graphs.
"""

import contextlib
import inspect
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from opmux._core import tree
from opmux._core.arguments import Arguments
from opmux._core.dtypes import CODES, Shape, Type, name_of
from opmux._core.tensors import Tensor, adapt
from opmux._graph.definition import Definition
from opmux._graph.graph import KEY_INPUT, KEY_TYPE
from opmux._graph.model_graph import ModelGraph, content_of
from opmux._graph.number import Number
from opmux._graph.symbol import Symbol, lift
from opmux._torch import views
from opmux._torch.conditions import conditions_of, sources
from opmux._torch.general import Body, General, capture
from opmux._torch.lowering import Program, exact
from opmux.errors import TraceError
from opmux.v1 import opmux_pb2 as pb

_LONGEST_CONDITION = 80  # That a reader can still solve.

_ORDINARY_SIZE = 61
_MOST_TRIALS = 12
_MOST_GRAPHS = 4


def _with_sums(old: Sequence[Shape], new: Sequence[Shape]) -> tuple[Shape, ...]:
    """A size that was the sum of two others stays so, like a mask's over a cache and a text."""
    sizes = [
        (i, before, after)
        for i, pair in enumerate(zip(old, new, strict=True))
        for before, after in list(zip(*pair, strict=True))[1:]
    ]

    def follow(own: int, dim: int) -> int:
        for (i, a, new_a), (j, b, new_b) in itertools.combinations(sizes, 2):
            if len({i, j, own}) == 3 and a + b == old[own][dim] and (a, b) != (new_a, new_b):
                return new_a + new_b
        return new[own][dim]

    # Only a matrix is taken for a mask, since small sizes are often sums by chance.
    return tuple((each[0], follow(i, 1)) if len(each) == 2 else each for i, each in enumerate(new))


def _holds(general: General, shapes: Sequence[Shape]) -> bool:
    known = {symbol: shapes[i][dim] for symbol, (i, dim) in sources(general).items()}
    sizes = zip(itertools.chain(*general.sizes), itertools.chain(*shapes), strict=True)
    return all(size == given for size, given in sizes if type(size) is int) and all(
        each.subs(known) for each in general.conditions if each.free_symbols <= known.keys()
    )


def _trial_shapes(examples: list[Shape]) -> Iterator[tuple[Shape, ...]]:
    """PyTorch takes short ways for the sizes 0 and 1, so examples are first tried without them."""

    def widened(shape: Shape, dims: Sequence[int]) -> Shape:
        return tuple(_ORDINARY_SIZE if n < 2 and dim in dims else n for dim, n in enumerate(shape))

    yield tuple(widened(each, range(len(each))) for each in examples)
    yield tuple(widened(each, range(max(len(each) - 1, 1))) for each in examples)
    # Then one dimension of each input, which is its batch.
    small = [[dim for dim, n in enumerate(each) if n < 2] or [0] for each in examples]
    for dims in itertools.islice(itertools.product(*small), _MOST_TRIALS):
        yield tuple(widened(each, [dim]) for each, dim in zip(examples, dims, strict=True))


def _most_general(name: str, body: Body, arguments: Arguments, exports: bool) -> General:
    examples = [each.shape for each in arguments.tensors]
    for shapes in dict.fromkeys(_with_sums(examples, each) for each in _trial_shapes(examples)):
        if list(shapes) != examples:
            with contextlib.suppress(TraceError):
                found = capture(name, body, arguments, shapes, set(), exports)
                sizes = zip(itertools.chain(*found.sizes), itertools.chain(*examples), strict=True)
                if all(size == example for size, example in sizes if type(size) is int):
                    return found
    return capture(name, body, arguments, examples, set(), exports)


def _captures(name: str, body: Body, arguments: Arguments, exports: bool) -> list[General]:
    """The most general one first."""
    first = _most_general(name, body, arguments, exports)
    found, where = [first], sources(first)
    examples = {symbol: first.shapes[i][dim] for symbol, (i, dim) in where.items()}
    excluded = [
        symbol
        for symbol in where
        if not all(
            each.subs(examples | {symbol: 1})
            for each in first.conditions
            if each.free_symbols <= where.keys()
        )
    ]
    subsets = (itertools.combinations(excluded, n + 1) for n in range(len(excluded)))
    for symbols in itertools.islice(itertools.chain.from_iterable(subsets), _MOST_GRAPHS - 1):
        # A mask as long as its text stays so, even where PyTorch has not tied the two.
        alike = {(where[each][1], examples[each]) for each in symbols}
        ones = {
            (i, dim)
            for i, sizes in enumerate(first.sizes)
            for dim, size in enumerate(sizes)
            if size in symbols or size in where and (dim, examples[size]) in alike
        }
        shapes = [
            tuple(1 if (i, dim) in ones else n for dim, n in enumerate(each))
            for i, each in enumerate(first.shapes)
        ]
        with contextlib.suppress(TraceError):
            other = capture(name, body, arguments, _with_sums(first.shapes, shapes), ones, exports)
            found += [other] if other.outputs == first.outputs else []
    given = [each.shape for each in arguments.tensors]
    if not any(_holds(each, given) for each in found):  # The trials' sizes took another branch.
        ones = {(i, dim) for i, shape in enumerate(given) for dim, n in enumerate(shape) if n == 1}
        own = capture(name, body, arguments, given, ones, exports)
        return [*found, own] if own.outputs == first.outputs else [own]
    return found


def _input_names(body: Body, arguments: Arguments) -> list[str]:
    """By the parameters that the examples are for."""
    try:
        parameters = inspect.signature(getattr(body, "forward", body)).parameters.values()
    except (TypeError, ValueError):
        parameters = {}.values()
    by_position = [each.name for each in parameters if each.kind < each.VAR_POSITIONAL]
    (_, _, args), (_, keys, kwargs) = arguments.outline[2]
    owners = [
        *by_position[: len(args)],
        *(f"x{i}" for i in range(len(by_position), len(args))),
        *keys,
    ]
    names: list[str] = []
    for owner, outline in zip(owners, (*args, *kwargs), strict=True):
        leaves: list[Any] = []
        tree.replace_leaves(outline, leaves.append)
        count = sum(each[0] == "tensor" for each in leaves)
        names += [owner] if count == 1 else [f"{owner}.{i}" for i in range(count)]
    return names


class _Assembler:
    """Joins the graphs of one or more captures into a definition."""

    def __init__(self, name: str, inputs: list[str], dtypes: list[str]) -> None:
        self._name, self._inputs, self._dtypes = name, inputs, dtypes
        self.made = Definition(pb.OpDefinition(inputs=inputs))
        self._held: dict[Any, str] = {}  # The name of each tensor that the definition has.

    def add(self, number: int, general: General, first: General) -> tuple[str, list[str]]:
        """Gives the names of the condition under which it holds, and of its results."""
        graph = ModelGraph(
            list(map(Type, self._dtypes, general.shapes)), name_of(torch.get_default_dtype())
        )
        names = dict(enumerate(self._inputs))
        with graph.recording():
            conditions = [
                *conditions_of(general, graph, self._inputs),
                *self._narrower(general, first, graph),
            ]
            holds = graph.scalar(True, "bool")
            for condition, _ in conditions:
                holds = graph.apply("logical_and", (holds, condition), ["bool"], {})[0]
            state = [each for each in general.weights if each.in_state]
            held = {each.name: self._weight(graph, names, *each[:2]) for each in state}
            for each in general.weights:
                if base := None if each.in_state else views.base_among(state, each.tensor):
                    whole = Symbol(graph, held[base.name])
                    held[each.name] = views.derive(whole, base.tensor, each.tensor).id
                elif not each.in_state:
                    held[each.name] = self._weight(graph, names, *each[:2])
            weights = [held[each.name] for each in general.weights]
            inputs = [self._checked(graph, conditions, i) for i in range(len(self._inputs))]
            for tensor, sizes in zip(inputs, general.sizes, strict=True):
                graph.note_constant_sizes(
                    tensor, [each if type(each) is int else None for each in sizes]
                )
            symbols = [Symbol(graph, each) for each in (*weights, *inputs)]
            results = [
                lift(each).id
                for each in Program(self._name, general.module).evaluate(graph, symbols)[0]
            ]
            graph.label = ""
            conditions += graph.assumptions()
            results = [self._checked(graph, conditions, each) for each in results]
        if graph.random_key is not None:
            names[graph.random_key] = KEY_INPUT
        for tensor, value in graph.held.items():
            if tensor not in names:
                names[tensor] = self._held.get(content_of(value), "")

        def name(tensor: int) -> str:
            return names.get(tensor) or f"%{number}.{tensor}"

        body, live = graph.body([*results, holds] if number else results, name)
        self.made.message.body.extend(body)
        for tensor in sorted(live & graph.held.keys()):
            if not names[tensor]:
                self._hold(name(tensor), graph.held[tensor])
        return name(holds), list(map(name, results))

    def _checked(
        self, graph: ModelGraph, conditions: Sequence[tuple[int, str]], tensor: int
    ) -> int:
        for condition, text in conditions:
            why = f"{self._name} takes only sizes for which {text}"
            if len(text) > _LONGEST_CONDITION:
                why = f"register it with an example of this size: {why}"
            tensor = graph.require(condition, tensor, why)
        return tensor

    def _narrower(
        self, general: General, first: General, graph: ModelGraph
    ) -> Iterator[tuple[int, str]]:
        """The daemon checks the dimensions that the first capture fixes, and these the others."""
        for i, (own, usual) in enumerate(zip(general.sizes, first.sizes, strict=True)):
            for dim, size in enumerate(own):
                if type(size) is int and type(usual[dim]) is not int:
                    same = graph.tape.record(operator.eq, [graph.shape_of(i)[dim], size], fix=False)
                    yield (
                        graph.scalar(Number(graph.tape, same), "bool"),
                        f"{self._inputs[i]}.shape[{dim}] == {size}",
                    )

    def _weight(
        self, graph: ModelGraph, names: dict[int, str], name: str, source: torch.Tensor
    ) -> int:
        tensor = adapt(source.detach())
        assert tensor is not None
        key = source.data_ptr() or name, source.dtype, source.shape, source.stride()
        if key not in self._held:
            # A tensor that the code makes has no lasting name, so no update can mean it.
            unique = (
                name
                if name not in (*self.made.weights, *self._inputs)
                else f"{name}%{len(self._held)}"
            )
            self._held[key], self.made.weights[unique] = unique, tensor
        if name not in self.made.weights:
            self.made.aliases[name] = self._held[key]
        number = graph.add(Type(tensor.dtype, tensor.shape))
        graph.held[number], names[number] = tensor, self._held[key]
        return number

    def _hold(self, name: str, tensor: Tensor) -> None:
        self._held[content_of(tensor)] = name
        self.made.hold(name, tensor)


def _declare(declared: Any, dtype: str, sizes: Sequence[Any], names: dict[Any, str]) -> None:
    declared.dtype, declared.rank = CODES[dtype], len(sizes)
    for size in sizes:
        declared.dims.add(**{"size": size} if type(size) is int else {"name": names.get(size, "")})


def _define(name: str, body: Body, arguments: Arguments, exports: bool) -> Definition:
    first, *others = _captures(name, body, arguments, exports)
    if not first.outputs:
        raise TraceError(f"{name} returns no tensor")
    dtypes = [each.dtype for each in arguments.tensors]
    assembler = _Assembler(name, _input_names(body, arguments), dtypes)
    message = assembler.made.message
    _, results = assembler.add(0, first, first)
    for number, other in enumerate(others, 1):
        condition, own = assembler.add(number, other, first)
        chosen = [f"%{number}.result{i}" for i in range(len(own))]
        for output, *operands in zip(chosen, own, results, strict=True):
            message.body.add(op="choose", inputs=[condition, *operands], outputs=[output])
        results = chosen
    taken = {*message.inputs, *assembler.made.weights}
    always = pb.Tensor(name="%true", dtype=pb.DTYPE_BOOL, data=b"\1")
    message.constants.append(always)
    for output, result in zip(first.outputs, results, strict=True):
        while output in taken:
            output += "'"
        taken.add(output)
        message.outputs.append(output)  # `choose` gives it that name, and costs nothing.
        message.body.add(op="choose", inputs=[always.name, result, result], outputs=[output])
    symbols = {symbol: f"n{i}" for i, symbol in enumerate(sources(first))}
    for dtype, sizes in zip(dtypes, first.sizes, strict=True):
        _declare(message.input_types.add(), dtype, sizes, symbols)
    if any(KEY_INPUT in each.inputs for each in message.body):
        message.inputs.append(KEY_INPUT)
        _declare(message.input_types.add(), *KEY_TYPE, symbols)
    for node in first.module.graph.output_node().args[0]:
        fake, declared = getattr(node, "meta", {}).get("val"), message.output_types.add()
        if isinstance(fake, torch.Tensor):
            _declare(declared, name_of(fake.dtype), list(map(exact, fake.shape)), symbols)
    return assembler.made


def define(name: str, body: Body, arguments: Arguments) -> Definition:
    if not isinstance(body, torch.nn.Module):
        return _define(name, body, arguments, exports=False)
    try:
        return _define(name, body, arguments, exports=True)
    except TraceError as refusal:
        # Its weights may pass through ops that only PyTorch has, which a snapshot can do at once.
        try:
            return _define(name, body, arguments, exports=False)
        except TraceError:
            raise refusal from refusal.__cause__
