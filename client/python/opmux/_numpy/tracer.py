"""Runs a function on stand-ins for its arrays, and reuses the trace only where that is safe."""

import functools
import gc
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from opmux._core import tree
from opmux._core.arguments import Arguments, call_on_copies, is_fixed
from opmux._core.dtypes import Type
from opmux._core.overlap import overlap
from opmux._core.reach import Reach, stores_result
from opmux._core.tensors import Tensor
from opmux._graph.call import Call, Given, Output, TracedCall
from opmux._graph.definition import Definition
from opmux._graph.number import Number
from opmux._graph.symbol import Symbol, is_number, lift
from opmux._graph.trace import Trace, Traces
from opmux._numpy.dialect import SpelledGraph
from opmux._numpy.torch_spellings import DType
from opmux._numpy.value import TracedNumber, Value
from opmux._ops import OPS
from opmux.errors import Error, TraceError

Body = Callable[..., Any]

_AS_SCALAR = operator.itemgetter(())


class _Updated(NamedTuple):
    """A leaf of a result that is an argument which changed in place."""

    argument: int


class _Computed(NamedTuple):
    """A leaf of a result that Python computes from the numbers."""

    slot: int


class _Result(NamedTuple):
    outline: tree.Outline
    varies: bool  # Whether it has leaves of the two kinds above.


def _record_and_release(name: str, body: Body, arguments: Arguments, **how: bool) -> Trace:
    """Refuses a function that has kept a stand-in, wherever that may be."""
    trace = _record(name, body, arguments, **how)
    graph: Any = trace.graph
    made, graph.made = graph.made, []
    for generation in range(3):  # One may live only in garbage, such as a recursive closure.
        if any(each() is not None for each in made):
            gc.collect(generation)
    if any(each() is not None for each in made):
        raise stores_result(name)
    if not trace.outputs and getattr(trace.result.outline[2], "value", ...) is None:
        raise TraceError(f"{name} returns no tensor, and changes no argument in place")
    return trace


def _record(
    name: str, body: Body, arguments: Arguments, *, vary: bool, op: bool, speaks_torch: bool = False
) -> Trace:
    """With `vary` the numbers stay variable. An `op` has only tensors as results."""
    types = [Type(tensor.dtype, tensor.shape) for tensor in arguments.tensors]
    graph = SpelledGraph(types, arguments.numbers if vary else (), Value, speaks_torch)
    values, numbers = graph.values, arguments.numbers
    if vary:
        numbers = [TracedNumber(graph.tape, slot) for slot in range(len(numbers))]
    outputs: list[int] = []
    varying: list[Any] = []

    def leaf(item: Any) -> Any:
        if id(item) in changed or isinstance(item, Number) and not op:
            varying.append(changed.get(id(item)) or _Computed(item.slot))
            return varying[-1]
        if type(item) is DType:
            return Given(item.dtype)
        at_hand = is_number(item) or hasattr(type(item), "data_ptr")  # Or a tensor of PyTorch's.
        if type(item) is not Value and (is_fixed(item) or at_hand and not op):
            return Given(item)
        result: Any = lift(item)
        outputs.append(result.id)
        scalar = result.is_scalar and not graph.speaks_torch
        return Output(len(outputs) - 1, _AS_SCALAR if scalar else None)

    with graph.recording():
        try:
            given = arguments.rebuild(values, numbers)
            returned = call_on_copies(name, lambda args, kwargs: body(*args, **kwargs), *given)
        except Error:
            raise
        except Exception as error:
            message = f"{name} raised {type(error).__name__} while it was traced: {error}"
            raise TraceError(message) from error
        finally:
            graph.finish()
        updated = [i for i, value in enumerate(values) if value.id != i]
        changed = {id(values[i]): _Updated(i) for i in updated}
        outline = tree.outline_of(returned, leaf)
        outputs += [values[i].id for i in updated]
    return Trace(name, graph, outputs, updated, _Result(outline, bool(varying)))


class _Call(TracedCall):
    def __init__(
        self, trace: Trace, arguments: Arguments, numbers: list[Any], holds: Callable[[], bool]
    ) -> None:
        """`holds` tells whether all that the function read, but for its arguments, is the same."""
        self._holds, self._renumbers = holds, bool(trace.graph.tape.values)

        def resolve(leaf: Any) -> Any:
            if isinstance(leaf, _Updated):
                return Given(arguments.tensors[leaf.argument].source, updated=True)
            if isinstance(leaf, _Computed):
                self._renumbers = False
                return Given(numbers[leaf.slot])
            return leaf

        outline, varies = trace.result
        if varies:
            outline = tree.replace_leaves(outline, resolve)
        super().__init__(trace, arguments, arguments.tensors, numbers, outline)

    def renew(self, changes: dict[str, Any]) -> bool:
        numbers = self.arguments.numbers_with(changes)
        if numbers is None or not self._holds():
            return False
        return self.renumber(numbers) if self._renumbers else not changes


def _shapes(arguments: Arguments) -> Any:
    return tuple([tensor.shape for tensor in arguments.tensors])


def bind_op(name: str, body: Body, traces: Traces, arguments: Arguments) -> Call:
    """For a body of opmux's own, which reads nothing but its arguments."""
    found = traces.find(arguments.outline, _shapes(arguments), arguments.numbers)
    if found is None:
        trace = _record(name, body, arguments, vary=True, op=True, speaks_torch=True)
        if not arguments.particulars():
            traces.add(arguments.outline, trace)
        found = trace, trace.graph.tape.values
    return _Call(found[0], arguments, found[1], lambda: True)


def _reach(name: str, body: Body, arguments: Arguments) -> Reach:
    reach = Reach(body, *arguments.particulars(), stand_ins=(Symbol, Number))
    if reach.compares_array_types:
        raise TraceError(f"{name} compares type(x) with np.ndarray; use isinstance")
    return reach


def bind(name: str, body: Body, traces: Traces, arguments: Arguments) -> Call:
    reach = _reach(name, body, arguments)
    # A stand-in for a number must not outlive the call, or meet code that could tell it from one.
    vary = reach.complete and not reach.stores and "type" not in reach.names
    kind = arguments.outline, reach.key, vary or repr(arguments.numbers)
    numbers = arguments.numbers if vary else []
    found = traces.find(kind, _shapes(arguments), numbers) if reach.complete else None
    unchanged = True
    if found is None:
        record = functools.partial(_record_and_release, name, body, arguments, vary=vary, op=False)
        trace, unchanged = reach.watch(name, record)
        if reach.complete and unchanged:
            traces.add(kind, trace, sum(each.nbytes for each in reach.arrays))
        found = trace, trace.graph.tape.values
    reusable = reach.complete and unchanged
    call = _Call(found[0], arguments, found[1], lambda: reusable and reach.unchanged())
    _refuse_aliases(name, call.updated if unchanged else arguments.tensors, reach.arrays)
    return call


def _refuse_aliases(name: str, tensors: list[Any], captured: list[np.ndarray[Any, Any]]) -> None:
    if captured and overlap([each.array for each in tensors if isinstance(each, Tensor)], captured):
        raise TraceError(
            f"{name} changes memory that it reaches both as an argument and as a captured array; "
            "use only the argument"
        )


def _with_shape_checks(trace: Trace) -> Trace:
    """An update in place may not grow its target. The daemon checks that for a registered op."""
    graph, outputs = trace.graph, list(trace.outputs)
    with graph.recording():
        for pair in graph.same_shapes:
            reads = graph.producers[pair[1]].inputs if pair[1] in graph.producers else pair[1:]
            if any(each != pair[0] and graph.types[each].shape for each in reads):
                empty = [OPS["slice"](OPS["unsqueeze"](Symbol(graph, x), 0), 0, 0, 0) for x in pair]
                passed = OPS["all"](OPS["cast"](OPS["stack"](empty), "bool"))
                results = [Symbol(graph, each) for each in outputs]
                outputs = [OPS["where"](passed, each, each).id for each in results]
    return Trace(trace.name, graph, outputs, trace.updated, None)


def define(name: str, body: Body, arguments: Arguments) -> Definition:
    record = functools.partial(_record_and_release, name, body, arguments, vary=False, op=True)
    return _with_shape_checks(_reach(name, body, arguments).watch(name, record)[0]).snapshot()
