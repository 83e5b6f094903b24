"""Decides whether a traced function speaks NumPy or PyTorch.

On u8, `x / 255` is f64 in NumPy and f32 in PyTorch. A function that NumPy can run must get NumPy's
result. One that uses any spelling of PyTorch's alone, as `(x / 255).sigmoid()` does, cannot be
called directly, and gets PyTorch's meaning throughout. That may show only late, so the steps until
then are logged, and recorded again with PyTorch's meaning. The user's code still runs only once.
"""

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from opmux._core.dtypes import Type
from opmux._graph.graph import Graph, current
from opmux._graph.symbol import Symbol, lift
from opmux.errors import Error, TraceError

Meaning = Callable[..., Any]


class Ambiguous(TraceError):
    """NumPy's meaning of a spelling raises it where PyTorch's would give something else."""


class Size(int):
    """NumPy's `x.size`, which is also PyTorch's `x.size(dim)`."""

    sizes: tuple[int, ...]

    def __call__(self, dim: int | None = None) -> Any:
        current().call_op(lambda: None, (), {})
        return self.sizes if dim is None else self.sizes[dim]

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        """NumPy would take a subclass of int for an int64, and promote to that."""
        plain = [int(each) if type(each) is Size else each for each in inputs]
        return getattr(ufunc, method)(*plain, **options)


class _Step(NamedTuple):
    meaning: Meaning
    args: Any
    kwargs: dict[str, Any]
    result: Any


def _captured(item: Any) -> Any:
    """With arrays as they are now, since the function may change them before a step is repeated."""
    kind = type(item)
    if kind is list or kind is tuple:
        return kind([_captured(each) for each in item])
    return lift(item) if kind is np.ndarray else int(item) if kind is Size else item


def _either(first: Meaning, second: Meaning) -> Meaning:
    def meaning(*args: Any, **kwargs: Any) -> Any:
        try:
            return first(*args, **kwargs)
        except TypeError as error:
            try:
                return second(*args, **kwargs)
            except TypeError:
                raise error from None

    return meaning


class SpelledGraph(Graph):
    """A graph whose steps each come with NumPy's meaning, PyTorch's, or both."""

    def __init__(
        self, tensors: Sequence[Type], numbers: Sequence[Any], symbol: Any, speaks_torch: bool
    ) -> None:
        super().__init__(tensors, numbers, symbol)
        self.made: list[weakref.ref[Any]] = []  # Each of its values.
        self.values = [symbol(self, i) for i in range(len(tensors))]  # The arguments.
        self.speaks_torch = speaks_torch
        self.misread_dtype = False  # If it may have compared NumPy's dtype with another kind.
        self._log: list[_Step] = []
        self._doubt: Error | None = None  # It is raised unless the function turns out PyTorch's.
        self._refusal: Error | None = None  # The function may catch it, and go another way.

    def call_op(self, op: Meaning, args: Any, kwargs: dict[str, Any]) -> Any:
        return self.spell(None, op, args, kwargs)

    def spell(
        self, numpy: Meaning | None, torch: Meaning | None, args: Any, kwargs: dict[str, Any]
    ) -> Any:
        """A meaning raises a plain TypeError for arguments that its library would not take."""
        meaning = _either(torch, numpy) if torch and numpy else torch or numpy
        assert meaning is not None
        try:
            if numpy is not None and not self.speaks_torch:
                args, kwargs = _captured(args), {k: _captured(v) for k, v in kwargs.items()}
                result = self._try_numpy(numpy, torch, args, kwargs)
                if result is not NotImplemented:
                    self._log.append(_Step(meaning, args, kwargs, result))
                    return result
            if torch is not None:
                self.choose_torch()
            return meaning(*args, **kwargs)
        except Error as error:
            self.refuse(error)
        except TypeError as error:
            self.refuse(TraceError(f"opmux cannot trace a call with these arguments: {error}"))

    def _try_numpy(self, numpy: Meaning, torch: Meaning | None, args: Any, kwargs: Any) -> Any:
        try:
            return numpy(*args, **kwargs)
        except TypeError as error:
            if torch is None or type(error) is TraceError:
                raise
            if not isinstance(error, Ambiguous):
                return NotImplemented
            self._doubt = self._doubt or TraceError(*error.args)
        return torch(*args, **kwargs)

    def choose_torch(self) -> None:
        if self.speaks_torch:
            return
        if self.misread_dtype:
            advice = "read it later, or compare it with NumPy's in a function of its own"
            self.refuse(TraceError(f"a dtype was read before any of PyTorch's spellings; {advice}"))
        self.speaks_torch, self._doubt = True, None
        self.same_shapes.clear()
        for number, value in enumerate(self.values):
            value.become(Symbol(self, number))
        for meaning, args, kwargs, old in self._log:
            new = meaning(*args, **kwargs)
            for each, other in zip(_symbols(old), _symbols(new), strict=True):
                each.become(other)

    def refuse(self, error: Error) -> NoReturn:
        self._refusal = self._refusal or error
        raise error from None

    def finish(self) -> None:
        """Raises what keeps the function from being traced, if anything does."""
        error = self._doubt or self._refusal
        self._log, self.values, self._doubt, self._refusal = [], [], None, None
        if error is not None:
            raise error


def _symbols(result: Any) -> list[Symbol]:
    items = result if type(result) is list or issubclass(type(result), tuple) else [result]
    return [each for each in items if isinstance(each, Symbol)]
