"""Says in the daemon's ops what a capture assumes of its inputs' sizes."""

import functools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import sympy

from opmux._graph.model_graph import ModelGraph
from opmux._graph.number import Number
from opmux._torch.general import Dim, General

_ACTIONS: dict[str, Any] = {
    **{"Add": operator.add, "Mul": operator.mul, "And": operator.and_, "Or": operator.or_},
    **{"Equality": operator.eq, "Unequality": operator.ne, "Max": max, "Min": min},
    **{"LessThan": operator.le, "StrictLessThan": operator.lt},
    **{"GreaterThan": operator.ge, "StrictGreaterThan": operator.gt},
    **dict.fromkeys(("FloorDiv", "CleanDiv"), operator.floordiv),
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
    **dict.fromkeys(("Pow", "PowByNatural", "FloatPow"), operator.pow),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), operator.truediv),
    **{"ToFloat": float, "TruncToInt": int, "FloorToInt": math.floor, "CeilToInt": math.ceil},
}


def sources(general: General) -> dict[Any, Dim]:
    """For each symbol, the first dimension that has it as its size."""
    found: dict[Any, Dim] = {}
    for i, sizes in enumerate(general.sizes):
        for dim, size in enumerate(sizes):
            if isinstance(size, sympy.Symbol):
                found.setdefault(size, (i, dim))
    return found


def conditions_of(
    general: General, graph: ModelGraph, names: Sequence[str]
) -> Iterator[tuple[int, str]]:
    """Each as a bool tensor and in words. It leaves out the dimensions that are fixed."""
    where = sources(general)

    def size_of(place: Dim) -> Any:
        return graph.shape_of(place[0])[place[1]]

    def words(place: Dim) -> str:
        return f"{names[place[0]]}.shape[{place[1]}]"

    def apply(action: Any, *operands: Any) -> Number:
        return Number(graph.tape, graph.tape.record(action, operands, fix=False))

    def evaluate(expr: Any) -> Any:
        if expr in where:
            return size_of(where[expr])
        if expr.is_Number:
            return int(expr) if expr.is_Integer else float(expr)
        action, operands = _ACTIONS[type(expr).__name__], list(map(evaluate, expr.args))
        if len(operands) == 1:
            return apply(action, *operands)
        return functools.reduce(functools.partial(apply, action), operands)

    claims = list(general.conditions)
    for i, sizes in enumerate(general.sizes):
        for dim, size in enumerate(sizes):
            if (
                type(size) is int
                or where.get(size) == (i, dim)
                or general.broadcasts
                and size in where
            ):
                continue
            where[own := sympy.Dummy()] = i, dim
            claims.append(sympy.Eq(own, size, evaluate=False))
    named = {symbol: sympy.Symbol(words(place)) for symbol, place in where.items()}
    for claim in claims:
        try:
            holds = evaluate(claim)
        except KeyError:  # It cannot be said, so its dimensions stay as the examples have them.
            for place in [where[each] for each in claim.free_symbols if each in where]:
                size = general.shapes[place[0]][place[1]]
                holds = apply(operator.eq, size_of(place), size)
                yield graph.scalar(holds, "bool"), f"{words(place)} == {size}"
            continue
        text = claim.xreplace(named)
        if isinstance(text, sympy.Rel):
            text = f"{text.lhs} {text.rel_op} {text.rhs}"
        yield graph.scalar(holds, "bool"), str(text)
