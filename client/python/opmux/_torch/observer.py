"""Watches a function or a module while PyTorch captures it for inputs of any sizes."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import sympy
import torch
from torch._decomp import decompositions
from torch._dynamo.convert_frame import compile_lock
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_any, tree_leaves, tree_map

from opmux._ops import OPS
from opmux._torch import recurrent
from opmux._torch.mixed import check_promotion
from opmux._torch.ops import call_op

TRACED = FunctionalTensor, FakeTensor

_MOST_TERMS = 60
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


def _branch_on_ones(tensor: Any, dims: Any) -> None:
    """Squeezing is a branch on whether a size is 1."""
    for dim in range(tensor.ndim) if dims is None else tree_leaves(dims):
        if type(dim) is int and -tensor.ndim <= dim < tensor.ndim:
            bool(tensor.shape[dim] == 1)


def _branch_on_bounds(tensor: Any, key: Any) -> None:
    """A bound such as `n - 2` means something else below 0, so PyTorch must know its side."""
    items = [each for each in (key if type(key) is tuple else [key]) if each is not None]
    skipped = next((at for at, each in enumerate(items) if each is ...), len(items))
    for at, item in enumerate(items):
        for bound in (item.start, item.stop) if type(item) is slice else ():
            if isinstance(bound, torch.SymInt) and not statically_known_true(bound >= 0):
                size = tensor.shape[at if at < skipped else at - len(items)]
                bool(bound <= size if bound >= 0 else -bound <= size)


class TangledSizes(Exception):
    """The formula of a size has grown too long. Its cost to PyTorch would grow without bound."""

    def __init__(self, dims: set[tuple[int, int]]) -> None:
        self.dims = dims  # The inputs' dimensions that it follows from.


class Observer(torch.overrides.TorchFunctionMode):
    """With `settles`, work on captured tensors alone is done at once, for good."""

    def __init__(self, name: str, settles: bool) -> None:
        super().__init__()
        self._name, self._settles = name, settles
        self._in_pytorch = True
        self.only_plain_ops = True  # If so, the daemon broadcasts wherever a direct call would.
        self.inputs: list[Any] = []
        self.from_inputs: dict[int, Any] = {}  # By identity, the tensors that follow from inputs.
        self.read: set[int] = set()  # Those of them that an op has read.
        self.branches: list[Any] = []  # What the code found to be true of sizes, and relies on.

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
        if name == "squeeze":
            _branch_on_ones(args[0], args[1:] or (kwargs or {}).get("dim"))
        if name in ("__getitem__", "__setitem__"):
            _branch_on_bounds(*args[:2])
        before, self._in_pytorch = self._in_pytorch, True
        try:
            result = self._call(function, name, args, kwargs or {})
        finally:
            self._in_pytorch = before
        if read := {
            id(each) for each in tree_leaves((args, kwargs)) if id(each) in self.from_inputs
        }:
            self.read |= read
            self.note_inputs(result)
        if name == "pad":
            self._check_sizes(result)
        return result

    def _check_sizes(self, padded: Any) -> None:
        """Padding that follows from a size, as TensorFlow's "same" does, triples its formula."""
        exprs = [each.node.expr for each in padded.shape if isinstance(each, torch.SymInt)]
        if long := [
            each for each in exprs if len(list(sympy.preorder_traversal(each))) > _MOST_TERMS
        ]:
            symbols = set().union(*(each.free_symbols for each in long))
            dims = {
                (i, dim)
                for i, tensor in enumerate(self.inputs)
                for dim, size in enumerate(tensor.shape)
                if isinstance(size, torch.SymInt) and size.node.expr.free_symbols & symbols
            }
            if dims:
                raise TangledSizes(dims)

    def note_inputs(self, tensors: Any) -> None:
        self.from_inputs |= {
            id(each): each for each in tree_leaves(tensors) if torch.is_tensor(each)
        }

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
    def noting_branches(self) -> Iterator[None]:
        """PyTorch's guards would not do: they mix these with its own choices of a fast way.

        It changes one of PyTorch's classes meanwhile, so it takes the lock of its compiler.
        """
        decide = torch.SymBool.__bool__

        def noting(condition: Any) -> bool:
            outcome: bool = decide(condition)
            expr = condition.node.expr
            # A decomposition may have another formula for small sizes, as resizing has for 1.
            formula = sys._getframe(1).f_globals is vars(decompositions)
            if not self._in_pytorch or formula and not isinstance(expr, (sympy.Eq, sympy.Ne)):
                self.branches.append(expr if outcome else ~expr)
            return outcome

        with compile_lock:
            torch.SymBool.__bool__ = noting
            try:
                yield
            finally:
                torch.SymBool.__bool__ = decide

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Around the user's own code, within `noting_branches`."""
        with self:
            self._in_pytorch = False
            for kind in TRACED:
                kind.__array_ufunc__ = _ufunc_taking_arrays(self._name)
            try:
                yield
            finally:
                self._in_pytorch = True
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
