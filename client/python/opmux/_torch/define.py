"""Makes a registered op of a function with torch examples: one trace for inputs of any sizes."""

import collections
import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import sympy
import torch
import torch.fx.experimental._config as shape_config
from torch._dynamo.convert_frame import compile_lock
from torch._subclasses.fake_tensor import FakeTensorMode
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv, StatelessSymbolicContext
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_any, tree_map
from torch.utils._sympy.functions import FloorDiv, Mod

from opmux._core import tree
from opmux._core.arguments import Arguments
from opmux._core.dtypes import LONG_NAMES, Shape, Type
from opmux._core.reach import Reach
from opmux._graph.graph import Graph, plain
from opmux._graph.symbol import Symbol
from opmux._graph.trace import reads_shape
from opmux._ops import OPS
from opmux._ops.indexing import along
from opmux._torch.aten import Aten, to_aten
from opmux._torch.lowering import Program
from opmux._torch.mixed import check_promotion
from opmux._torch.ops import call_op
from opmux.errors import Error, TraceError
from opmux.v1 import opmux_pb2 as pb

Body = Callable[..., Any]

_READ_SHAPES = frozenset("__iter__ __len__ nelement numel shape size stride".split())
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
_ORDINARY_SIZE = 61


def _as_tensor(item: Any) -> Any:
    if not isinstance(item, np.ndarray):
        return item
    with _disable_current_modes():
        return torch.from_numpy(item.copy())


def _is_basic(key: Any) -> bool:
    items = key if type(key) is tuple else [key]
    return all(each is None or each is ... or type(each) in (int, slice) for each in items)


class _Snapshot(torch.overrides.TorchFunctionMode):
    """Work on captured tensors alone is done now, for good. Reading an input's shape is refused."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._name = name
        self.only_plain_ops = True  # If so, the daemon broadcasts wherever a direct call would.

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if not tree_any(lambda each: isinstance(each, FunctionalTensor), (args, kwargs)):
            with _disable_current_modes():
                return function(*args, **kwargs or {})
        name = getattr(
            function.__self__ if function.__name__ == "__get__" else function, "__name__", ""
        )
        if name in _READ_SHAPES:
            raise reads_shape(self._name)
        bare = name if not name.startswith("__") else name.strip("_").removeprefix("r")
        self.only_plain_ops &= bare in _PLAIN or name in _PLAIN
        if name == "__getitem__" and _is_basic(args[1]):
            # PyTorch itself would drop a slice that happens to cover the whole example.
            return call_op("index", args, {})
        if function is torch.nn.functional.normalize and kwargs.pop("out", None) is None:
            return call_op("normalize", args, kwargs)  # PyTorch's own reads the shape.
        args, kwargs = tree_map(_as_tensor, (args, kwargs or {}))
        return function(*args, **kwargs)


@contextlib.contextmanager
def _taking_arrays(name: str) -> Iterator[None]:
    """PyTorch leaves `tensor * array` to NumPy, which cannot read a tensor that is being traced."""

    def apply(_: Any, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        if ufunc not in _OPERATORS or method != "__call__" or options:
            return NotImplemented
        tensors = list(map(_as_tensor, operands))
        if any(isinstance(each, np.ndarray) for each in operands):
            check_promotion(
                name, *sorted(tensors, key=lambda x: not isinstance(x, FunctionalTensor))
            )
        return _OPERATORS[ufunc](*tensors)

    with compile_lock:
        FunctionalTensor.__array_ufunc__ = apply
        try:
            yield
        finally:
            del FunctionalTensor.__array_ufunc__


def _is_harmless(claim: Any) -> bool:
    """Whether the trace is right, or fails, for sizes that break an assumption of PyTorch's.

    The daemon itself checks that sizes divide, and equal sizes are dealt with apart. Where a size
    is not small, PyTorch has taken the general way.
    """
    if isinstance(claim, sympy.Or):
        return any(map(_is_harmless, claim.args))
    if isinstance(claim, sympy.Eq):
        return bool(claim.lhs.is_Symbol and claim.rhs.is_Symbol or claim.has(Mod, FloorDiv))
    return isinstance(claim, sympy.Ne) or isinstance(claim, sympy.Rel) and claim.lts.is_number


class _Capture(NamedTuple):
    """A dimension is given as (input, axis)."""

    aten: Aten
    shapes: Sequence[Shape]
    fixed: list[tuple[int, int]]  # Dimensions that may not vary.
    tied: list[list[tuple[int, int]]]  # Groups of dimensions that must be equal.


def _capture(name: str, body: Body, arguments: Arguments, shapes: Sequence[Shape]) -> _Capture:
    def function(*tensors: Any) -> list[Any]:
        args, kwargs = arguments.rebuild(tensors, list(map(plain, arguments.numbers)))
        results: list[Any] = []
        with snapshot:
            tree.outline_of(body(*args, **kwargs), results.append)
        return [each for each in results if each is not None and not isinstance(each, str)]

    def fake(dtype: str, shape: Shape) -> torch.Tensor:
        tensor = torch.empty(shape, dtype=getattr(torch, LONG_NAMES[dtype]))
        sizes = StatelessSymbolicContext(dynamic_sizes=[DimDynamic.DYNAMIC] * len(shape))
        return mode.from_tensor(tensor, symbolic_context=sizes)

    snapshot = _Snapshot(name)
    mode = FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True)
    reach = Reach(body, stand_ins=(FunctionalTensor,))
    try:
        with shape_config.patch(backed_size_oblivious=True), torch.inference_mode(False):
            fakes = list(map(fake, [each.dtype for each in arguments.tensors], shapes))
            with mode, _taking_arrays(name):
                aten, _ = reach.watch(name, lambda: to_aten(name, function, fakes))
    except Error:
        raise
    except Exception as error:
        why = str(error).strip().partition("\n")[0]
        raise TraceError(f"PyTorch cannot capture {name}: {type(error).__name__}: {why}") from error
    claims = [guard.expr for guard in mode.shape_env.guards if not _is_harmless(guard.expr)]
    assumed = {mode.shape_env.replace(each) for claim in claims for each in claim.free_symbols}
    sizes = [(i, *each) for i, tensor in enumerate(fakes) for each in enumerate(tensor.shape)]
    exprs: list[Any] = [
        (i, dim, size if type(size) is int else size.node.expr) for i, dim, size in sizes
    ]
    fixed = [(i, dim) for i, dim, e in exprs if type(e) is int or e.is_number or e in assumed]
    groups = collections.defaultdict(list)
    for i, dim, expr in exprs:
        if (i, dim) not in fixed and not snapshot.only_plain_ops:
            groups[expr].append((i, dim))
    return _Capture(aten, shapes, fixed, [each for each in groups.values() if len(each) > 1])


def _trial_shapes(examples: list[Shape]) -> Iterator[list[Shape]]:
    """PyTorch takes short ways for the sizes 0 and 1, so examples are first tried without them."""
    choices: list[Callable[[int, int], bool]] = [
        lambda dim, rank: True,
        lambda dim, rank: dim < rank - 1 or dim == 0,
        lambda dim, rank: dim == 0,
    ]
    for widens in choices:
        yield [
            tuple(
                _ORDINARY_SIZE if n < 2 and widens(dim, len(shape)) else n
                for dim, n in enumerate(shape)
            )
            for shape in examples
        ]


def _most_general(name: str, body: Body, arguments: Arguments) -> _Capture:
    examples = [each.shape for each in arguments.tensors]
    for shapes in dict.fromkeys(map(tuple, _trial_shapes(examples))):
        if list(shapes) != examples:
            with contextlib.suppress(TraceError):
                found = _capture(name, body, arguments, shapes)
                if all(shapes[i][dim] == examples[i][dim] for i, dim in found.fixed):
                    return found
    return _capture(name, body, arguments, examples)


def _checked_inputs(graph: Graph, capture: _Capture) -> list[Symbol]:
    """The inputs, through steps that fail for sizes that the capture is not right for."""
    inputs = [Symbol(graph, i) for i in range(len(capture.shapes))]
    for i, dim in capture.fixed:
        inputs[i] = OPS["unflatten"](inputs[i], dim, [capture.shapes[i][dim]])
    for group in capture.tied:
        # `stack` takes only equal lengths, and a result that depends on it keeps it from being cut.
        passed = OPS["all"](OPS["stack"]([along(inputs[i], dim) for i, dim in group]))
        for i, _ in group:
            inputs[i] = OPS["where"](OPS["cast"](passed, "bool"), inputs[i], inputs[i])
    return inputs


def define(name: str, body: Body, arguments: Arguments) -> pb.OpDefinition:
    capture = _most_general(name, body, arguments)
    dtypes = [each.dtype for each in arguments.tensors]
    graph = Graph(list(map(Type, dtypes, capture.shapes)), (), Symbol)
    with graph.recording():
        program = Program(name, capture.aten.module, capture.aten.updated)
        results = range(len(program.results))
        return program.lower(graph, _checked_inputs(graph, capture), results).snapshot()
