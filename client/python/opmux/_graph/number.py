"""Python numbers that a traced function was given.

They stay variable, so that a changing learning rate needs no new trace. Arithmetic on them is
taped, and done again in Python at each call. Where the function needs a number's value, to branch
or as a size, the tape also notes the answer, and the trace holds only while that stays the same.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opmux._core import tree


class Tape:
    def __init__(self, arguments: Sequence[Any]) -> None:
        self.values: list[Any] = list(arguments)
        self._arguments = len(self.values)
        self._steps: list[tuple[Callable[..., Any], tuple[int, ...], str | None]] = []
        self._slots: dict[Any, int] = {}

    def record(self, action: Callable[..., Any], operands: Sequence[Any], fix: bool) -> int:
        """The slot of the result. With `fix`, replays must give the same one."""
        slots = tuple(self._slot_of(operand) for operand in operands)
        if (action, slots, fix) not in self._slots:
            try:
                value = action(*[self.values[slot] for slot in slots])
            except (ArithmeticError, ValueError):  # The function may catch it, and go another way.
                for operand in operands:
                    self.record(operator.pos, [operand], fix=True)
                raise
            self._append((action, slots, fix), action, slots, value, repr(value) if fix else None)
        return self._slots[action, slots, fix]

    def step(self, slot: int) -> tuple[Callable[..., Any], tuple[int, ...]]:
        """The action that fills a slot which is no argument, and its operands' slots."""
        return self._steps[slot - self._arguments][:2]

    def is_fixed(self, slot: int) -> bool:
        return slot >= self._arguments and self._steps[slot - self._arguments][2] is not None

    def replay(self, arguments: Sequence[Any]) -> list[Any] | None:
        """Each slot's value, or None if the function would now take another way."""
        values = list(arguments)
        for action, slots, expected in self._steps:
            try:
                value = action(*[values[slot] for slot in slots])
            except (ArithmeticError, ValueError):
                return None
            if expected is not None and repr(value) != expected:
                return None
            values.append(value)
        return values

    def _slot_of(self, operand: Any) -> int:
        if isinstance(operand, Number):
            return operand.slot
        key = type(operand), repr(operand)
        if key not in self._slots:
            self._append(key, lambda: operand, (), operand, None)
        return self._slots[key]

    def _append(
        self, key: Any, action: Any, slots: tuple[int, ...], value: Any, expected: str | None
    ) -> None:
        self._slots[key] = len(self.values)
        self.values.append(value)
        self._steps.append((action, slots, expected))


def _taped(action: Callable[..., Any], fix: bool = False, swap: bool = False) -> Any:
    def method(self: "Number", *others: Any) -> Any:
        if not all(issubclass(type(other), NUMBERS) for other in others):
            return NotImplemented
        slot = self.tape.record(action, (*others, self) if swap else (self, *others), fix)
        if action is operator.pow:  # 2 ** -1 is a float, and promotes otherwise.
            self.tape.record(type, [Number(self.tape, slot)], fix=True)
        return self.tape.values[slot] if fix else type(self)(self.tape, slot)

    return method


class Number:
    """No subclass of float, from which C functions would take the value unnoticed."""

    __slots__ = ("slot", "tape")

    def __init__(self, tape: Tape, slot: int) -> None:
        self.tape = tape
        self.slot = slot

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.tape.values[self.slot])  # For isinstance(number, float).

    def fixed(self) -> Any:
        return self.tape.values[self.tape.record(operator.pos, [self], fix=True)]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.__class__, name):
            raise AttributeError(name)
        if name == "item":
            return lambda: type(self)(self.tape, self.tape.record(np.generic.item, [self], False))
        return getattr(self.fixed(), name)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self.fixed(), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*map(value_of, inputs), **options)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if any(not issubclass(each, (Number, np.ndarray)) for each in types):
            return NotImplemented  # A traced array keeps the number variable.
        plain = tree.map_leaves((args, kwargs), value_of)
        return function(*plain[0], **plain[1])

    def __format__(self, spec: str) -> str:
        return format(self.fixed(), spec)

    def __repr__(self) -> str:
        return repr(self.fixed())

    def __str__(self) -> str:
        return str(self.fixed())

    def __hash__(self) -> int:
        return hash(self.fixed())


def value_of(item: Any) -> Any:
    """A traced number's value, to which the trace is then tied. Anything else stays as it is."""
    return item.fixed() if isinstance(item, Number) else item


NUMBERS = (Number, int, float, np.integer, np.floating, np.bool_)

for _name in "add sub mul truediv floordiv mod pow lshift rshift and or xor".split():
    setattr(Number, f"__{_name}__", _taped(getattr(operator, f"__{_name}__")))
    setattr(Number, f"__r{_name}__", _taped(getattr(operator, f"__{_name}__"), swap=True))
for _name in "neg pos abs invert".split():
    setattr(Number, f"__{_name}__", _taped(getattr(operator, _name)))
for _name in "eq ne lt le gt ge index".split():
    setattr(Number, f"__{_name}__", _taped(getattr(operator, _name), fix=True))
for _action in (bool, int, float, round, divmod, math.floor, math.ceil, math.trunc):
    setattr(Number, f"__{_action.__name__}__", _taped(_action, fix=True))
