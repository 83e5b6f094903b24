"""A cached property without a lock. Before Python 3.12, a fork could copy functools' while held."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class cached(Generic[T]):
    """Two threads may both compute it, and then both get the first result."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, instance: Any, owner: Any = None) -> T:
        if instance is None:
            raise AttributeError("it belongs to instances")
        value: T = instance.__dict__.setdefault(self._compute.__name__, self._compute(instance))
        return value
