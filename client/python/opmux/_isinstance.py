"""While a function is traced, `isinstance(value, torch.Tensor)` holds, as in a direct call.

Otherwise code that picks the tensors out of a batch would silently skip them. Faking `__class__`
would also convince PyTorch's C++, which would then read a tensor that is not there.
"""

import builtins
import contextlib
import sys
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from opmux._value import Value

_plain = builtins.isinstance
_lock = threading.Lock()  # Guards the count.
_tracing = 0


def _isinstance(item: Any, kinds: Any) -> bool:
    if type(item) is not Value or _plain(item, kinds):
        return _plain(item, kinds)
    return issubclass(sys.modules["torch"].Tensor if item._graph.torch else np.ndarray, kinds)


def _count(change: int) -> None:
    global _tracing
    with _lock:
        _tracing += change
        builtins.isinstance = _isinstance if _tracing else _plain


@contextlib.contextmanager
def values_pass_for_tensors() -> Iterator[None]:
    _count(1)
    try:
        yield
    finally:
        _count(-1)
