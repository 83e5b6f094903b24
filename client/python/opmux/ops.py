"""Every op as a function, for use inside a function that opmux runs.

They take traced values, torch tensors, numbers and arrays, and follow PyTorch's rules.
"""

import functools as _functools
import sys as _sys
from collections.abc import Callable as _Callable
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

from opmux._graph.graph import RECORDING as _RECORDING
from opmux._graph.graph import current as _current
from opmux._ops import OPS as _OPS

__all__ = sorted(_OPS)


def _public(name: str) -> _Callable[..., _Any]:
    def op(*args: _Any, **kwargs: _Any) -> _Any:
        torch = _sys.modules.get("torch")
        if torch is not None and (torch.compiler.is_dynamo_compiling() or not _RECORDING.get()):
            from opmux._torch.ops import call_op

            return call_op(name, args, kwargs)
        return _current().call_op(_OPS[name], args, kwargs)

    _functools.update_wrapper(op, _OPS[name])
    op.__module__, op.__name__, op.__qualname__ = __name__, name, name
    return op


globals().update({name: _public(name) for name in _OPS})

if _TYPE_CHECKING:

    def __getattr__(name: str) -> _Callable[..., _Any]:
        raise AttributeError(name)
