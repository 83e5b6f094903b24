"""Captures a module or a function for inputs of any sizes, with what it assumes of those sizes.

A module goes through torch.export, so that its weights keep their names and can be updated.
"""

import contextlib
import dataclasses
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import sympy
import torch
import torch.fx.experimental._config as shape_config
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv, StatelessSymbolicContext
from torch.utils._sympy.functions import FloorDiv, Mod, PythonMod

from opmux._core import tree
from opmux._core.arguments import Arguments
from opmux._core.dtypes import LONG_NAMES, Shape
from opmux._core.reach import Reach
from opmux._graph.graph import plain
from opmux._torch.aten import export_decompositions, to_aten
from opmux._torch.lowering import exact
from opmux._torch.observer import TRACED, Observer, TangledSizes
from opmux._torch.stateless import call_checked
from opmux.errors import Error, TraceError

Body = Callable[..., Any]
Dim = tuple[int, int]  # An input, and one of its axes.


class Weight(NamedTuple):
    name: str
    tensor: torch.Tensor
    in_state: bool  # Whether the module's state dict has it.


@dataclasses.dataclass
class General:
    """The module's inputs are the weights, and then the function's."""

    module: torch.fx.GraphModule
    weights: list[Weight]
    shapes: Sequence[Shape]  # Of the examples.
    sizes: list[list[Any]]  # For each input, an int or a SymPy expression for each dimension.
    conditions: list[Any]  # What must be true of the expressions' symbols.
    broadcasts: bool  # Whether dimensions with the same symbol may differ all the same.
    outputs: list[str]


def _is_harmless(guard: Any) -> bool:
    """Whether the graph is right, or fails, for sizes that break a guard of PyTorch's own.

    The daemon itself checks that sizes divide, and equal sizes have one symbol. Where a size is not
    small, PyTorch has taken the general way.
    """
    if isinstance(guard, sympy.Or):
        return any(map(_is_harmless, guard.args))
    if isinstance(guard, sympy.And):
        return all(map(_is_harmless, guard.args))
    if isinstance(guard, sympy.Eq):
        return bool(
            guard.lhs.is_Symbol
            and guard.rhs.is_Symbol
            or guard.has(Mod, PythonMod, FloorDiv)
            and 0 in guard.args
        )
    return isinstance(guard, sympy.Ne) or isinstance(guard, sympy.Rel) and guard.lts.is_number


def _leaves(result: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """The tensors and numbers of a result, with the keys that lead to them."""
    pending = [(path, tree.outline_of(result, lambda leaf: leaf))]
    while pending:
        path, (kind, keys, items) = pending.pop()
        if kind is not None:
            names = [f"{path}.{key}".lstrip(".") for key in keys or range(len(items))]
            pending += reversed(list(zip(names, items, strict=True)))
        elif isinstance(items, (torch.Tensor, torch.SymInt, torch.SymFloat, int, float)) or hasattr(
            items, "__array__"
        ):
            yield path if path[:1].isalpha() else f"output{path and '.'}{path}", items


class _Flat(torch.nn.Module):
    """Takes and gives plain lists of tensors."""

    def __init__(self, body: Body, arguments: Arguments, observer: Observer) -> None:
        super().__init__()
        self.body = body
        self._rebuild: Callable[[Sequence[Any]], Any] = lambda tensors: arguments.rebuild(
            tensors, list(map(plain, arguments.numbers))
        )
        self._observer: Callable[[], Observer] = lambda: observer
        names: list[str] = []  # Export undoes changes to the module's attributes.
        self.names: Callable[[], list[str]] = lambda: names

    def forward(self, *tensors: Any) -> list[Any]:
        def call() -> Any:
            args, kwargs = self._rebuild(tensors)
            return self.body(*args, **kwargs)

        observer = self._observer()
        observer.inputs[:] = tensors
        observer.note_inputs(tensors)
        with observer.watching():
            is_module = isinstance(self.body, torch.nn.Module)
            leaves = list(_leaves(call_checked(self.body, call, observer) if is_module else call()))
        self.names()[:] = [name for name, _ in leaves]
        return [each for _, each in leaves]


def _export(name: str, flat: _Flat, examples: list[Any], fixed: set[Dim]) -> tuple[Any, Any, Any]:
    dims = [
        {dim: torch.export.Dim.AUTO for dim in range(each.ndim) if (i, dim) not in fixed}
        for i, each in enumerate(examples)
    ]
    with torch.no_grad(), _quietly():
        program = torch.export.export(
            flat, tuple(examples), dynamic_shapes=(tuple(dims),), strict=False
        )
        program = program.run_decompositions(export_decompositions())
    signature = program.graph_signature
    for spec in signature.output_specs:
        if spec.kind is OutputKind.USER_INPUT_MUTATION:
            raise TraceError(f"{name} changes a tensor in place; return the new tensor")
        if spec.kind is not OutputKind.USER_OUTPUT:
            changed = str(spec.target).removeprefix("body.")
            raise TraceError(f"{name} changes its {changed}; if it is training, call eval() on it")
    held = {**program.constants, **program.state_dict}
    weights = [
        Weight(
            spec.target.removeprefix("body."), held[spec.target], spec.target in program.state_dict
        )
        for spec in signature.input_specs
        if spec.kind is not InputKind.USER_INPUT
    ]
    inputs = program.graph.find_nodes(op="placeholder")[len(weights) :]
    return program.graph_module, weights, [each.meta["val"] for each in inputs]


def _trace(name: str, flat: _Flat, examples: list[Any], fixed: set[Dim]) -> tuple[Any, Any, Any]:
    mode = FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True)
    fakes = []
    for i, each in enumerate(examples):
        kinds = [
            DimDynamic.STATIC if (i, dim) in fixed else DimDynamic.DYNAMIC
            for dim in range(each.ndim)
        ]
        fakes.append(mode.from_tensor(each, symbolic_context=StatelessSymbolicContext(kinds)))
    with mode, _quietly():
        aten, _ = Reach(flat.body, stand_ins=TRACED).watch(
            name, lambda: to_aten(name, flat.forward, fakes)
        )
    if aten.updated:
        raise TraceError(f"{name} changes a tensor in place; return the new tensor")
    return aten.module, [], fakes


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """A capture may be only a trial, and its exception says all that PyTorch would print."""
    log = logging.getLogger("torch._subclasses.fake_tensor")
    before, log.disabled = log.disabled, True
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        log.disabled = before


@contextlib.contextmanager
def _without_validation() -> Iterator[None]:
    """A distribution checks its arguments by branching on their elements."""
    base = torch.distributions.Distribution
    before, base._validate_args = base._validate_args, False
    try:
        yield
    finally:
        base._validate_args = before


def capture(
    name: str,
    body: Body,
    arguments: Arguments,
    shapes: Sequence[Shape],
    fixed: set[Dim],
    exports: bool,
) -> General:
    """The dimensions in `fixed` do not vary, and nor do those that PyTorch cannot keep up with."""
    observer = Observer(name, settles=not exports)
    flat = _Flat(body, arguments, observer)
    try:
        with (
            observer.noting_branches(),
            _without_validation(),
            shape_config.patch(backed_size_oblivious=True),
            torch.inference_mode(False),
        ):
            dtypes = [getattr(torch, LONG_NAMES[each.dtype]) for each in arguments.tensors]
            examples = [
                torch.empty(shape, dtype=dtype) for shape, dtype in zip(shapes, dtypes, strict=True)
            ]
            module, weights, fakes = (_export if exports else _trace)(name, flat, examples, fixed)
    except TangledSizes as tangled:
        return capture(name, body, arguments, shapes, fixed | tangled.dims, exports)
    except Error:
        raise
    except Exception as error:
        why = str(error).strip().partition("\n")[0]
        raise TraceError(f"PyTorch cannot capture {name}: {type(error).__name__}: {why}") from error
    symbolic = [size for each in fakes for size in each.shape if type(size) is not int]
    conditions = []
    if symbolic:
        sizes = symbolic[0].node.shape_env
        guards = [each.expr for each in sizes.guards if not _is_harmless(each.expr)]
        conditions = [sizes.replace(each) for each in (*guards, *observer.branches)]
    return General(
        module,
        weights,
        shapes,
        [list(map(exact, each.shape)) for each in fakes],
        [each for each in dict.fromkeys(conditions) if each.free_symbols],
        observer.only_plain_ops,
        flat.names(),
    )
