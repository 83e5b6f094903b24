"""Watches a function or a module while PyTorch captures it for inputs of any sizes."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch._dynamo.convert_frame import compile_lock
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_any, tree_map

from opmux._ops import OPS
from opmux._torch import recurrent
from opmux._torch.mixed import check_promotion
from opmux._torch.ops import call_op

TRACED = FunctionalTensor, FakeTensor

_PLAIN = (OPS.keys() - {"expand"}) | set(
    """T and bool call_op clone contiguous detach device dim double dropout dtype float floordiv
    getitem half int invert long mT mod ndim or t to truediv view xor""".split()
)
_UFUNCS = "add subtract multiply divide floor_divide remainder matmul greater less not_equal"
_OPERATORS = {
    **{getattr(np, name): getattr(torch, name) for name in _UFUNCS.split()},
    **{
        np.greater_equal: torch.ge,
        np.less_equal: torch.le,
        np.equal: torch.eq,
        np.power: torch.pow,
    },
}


def _as_tensor(item: Any) -> Any:
    if not isinstance(item, np.ndarray):
        return item
    with _disable_current_modes():
        return torch.from_numpy(item.copy())


def _is_basic(key: Any) -> bool:
    items = key if type(key) is tuple else [key]
    ends = [e for each in items if type(each) is slice for e in (each.start, each.stop, each.step)]
    plain = all(each is None or each is ... or type(each) in (int, slice) for each in items)
    return plain and all(each is None or type(each) is int for each in ends)


class Observer(torch.overrides.TorchFunctionMode):
    """With `settles`, work on captured tensors alone is done at once, for good."""

    def __init__(self, name: str, settles: bool) -> None:
        super().__init__()
        self._name, self._settles = name, settles
        self._in_pytorch = False
        self.only_plain_ops = True  # If so, the daemon broadcasts wherever a direct call would.
        self.branches: list[Any] = []  # What the user's own code found to be true of sizes.

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if self._settles and not tree_any(_is_variable, (args, kwargs)):
            with _disable_current_modes():
                return function(*args, **kwargs or {})
        name = getattr(function, "__name__", "")
        if name == "__get__":
            name = getattr(function.__self__, "__name__", "")
        bare = name if not name.startswith("__") else name.strip("_").removeprefix("r")
        self.only_plain_ops &= bare in _PLAIN or name in _PLAIN
        before, self._in_pytorch = self._in_pytorch, True
        try:
            return self._call(function, name, args, kwargs or {})
        finally:
            self._in_pytorch = before

    def _call(self, function: Any, name: str, args: Any, kwargs: Any) -> Any:
        if name == "__getitem__" and _is_basic(args[1]):
            # PyTorch itself would drop a slice that happens to cover the whole example.
            return call_op("index", args, {})
        if function is torch.nn.functional.normalize and kwargs.pop("out", None) is None:
            return call_op("normalize", args, kwargs)  # PyTorch's own expands to a shape.
        if function in recurrent.CELLS and type(args[3]) is bool:  # Not a packed sequence.
            made = recurrent.layers(recurrent.CELLS[function], *args)
            if made is not NotImplemented:
                return made
        if tree_any(lambda each: isinstance(each, np.ndarray), (args, kwargs)):
            args, kwargs = tree_map(_as_tensor, (args, kwargs))
        return function(*args, **kwargs)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """It changes two of PyTorch's classes meanwhile, so it takes the lock of its compiler."""
        decide = torch.SymBool.__bool__

        def noting(condition: Any) -> bool:
            # PyTorch's guards would not do: they mix these with its own choices of a fast way.
            outcome: bool = decide(condition)
            if not self._in_pytorch:
                self.branches.append(condition.node.expr if outcome else ~condition.node.expr)
            return outcome

        with compile_lock, self:
            torch.SymBool.__bool__ = noting
            for kind in TRACED:
                kind.__array_ufunc__ = _ufunc_taking_arrays(self._name)
            try:
                yield
            finally:
                torch.SymBool.__bool__ = decide
                for kind in TRACED:
                    del kind.__array_ufunc__


def _is_variable(item: Any) -> bool:
    return isinstance(item, (*TRACED, torch.SymInt, torch.SymFloat))


def _ufunc_taking_arrays(name: str) -> Any:
    """PyTorch leaves `tensor * array` to NumPy, which cannot read a tensor that is being traced."""

    def apply(_: Any, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        if ufunc not in _OPERATORS or method != "__call__" or options:
            return NotImplemented
        tensors = list(map(_as_tensor, operands))
        if any(isinstance(each, np.ndarray) for each in operands):
            check_promotion(name, *sorted(tensors, key=lambda x: not isinstance(x, TRACED)))
        return _OPERATORS[ufunc](*tensors)

    return apply
