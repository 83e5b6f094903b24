"""Binds a function with torch arguments to a call, through TorchDynamo.

Dynamo runs the function's Python, checks at each call that all it read is unchanged, and hands its
tensor work to a backend. Ours computes nothing. It notes the operands and gives a placeholder for
each result, so the caller can send the work when it likes: alone, in a batch or on a stream.
"""

import functools
import itertools
import operator
import re
import threading
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch._dynamo
from torch.distributions import Distribution

from opmux._core import tree
from opmux._core.arguments import Arguments, call_on_copies, is_fixed
from opmux._core.dtypes import LONG_NAMES, numpy_dtype
from opmux._core.reach import Reach
from opmux._core.tensors import Kept, Tensor, adapt, address_of
from opmux._graph.call import Call, Given, Output, TracedCall
from opmux._graph.graph import plain
from opmux._torch.captured_graph import CapturedGraph, Pending, last_call
from opmux._torch.failures import translate
from opmux._torch.lowering import Program
from opmux.errors import TraceError

Body = Callable[..., Any]

_MOST_CAPTURES = 64  # Then a function starts afresh. Dynamo's own limit would end in an error.
_apply_settings = torch._dynamo.config._make_closure_patcher(  # It gives the way to undo them.
    enable_dynamo_decompositions=False,  # They compute addcmul_ in its operands' dtype.
    recompile_limit=4 * _MOST_CAPTURES,
    skip_nnmodule_hook_guards=False,  # Or a hook that is added later would never run.
    suppress_errors=False,
)
# A function that reads these could see a change that nothing but Dynamo's guards notices.
_TENSOR_STATE = frozenset("getattr grad grad_fn hasattr is_leaf requires_grad".split())

# In Dynamo's words, that a function has used one of PyTorch's methods on an array.
_NOT_NUMPY = re.compile(
    "has no attribute|argument '(dim|keepdim)'|not callable|<original (view|flatten)>"
)


_entries = itertools.count()
_thread = threading.local()  # Its `name` is that of the function that it runs.


def _entry(function: Body, args: Any, kwargs: Any) -> Any:
    return function(*args, **kwargs)


def _global_hooks() -> list[int]:
    """The hooks for all modules, which Dynamo's guards miss."""
    modules = torch.nn.modules.module
    return [*modules._global_forward_hooks, *modules._global_forward_pre_hooks]


class _Seen(NamedTuple):
    """One run of the function's Python."""

    graph: CapturedGraph | None  # None if it does no tensor work.
    tensors: list[Any]
    numbers: list[Any]
    returned: Any


class Capturer:
    """Dynamo's captures of one function. Thread-safe."""

    def __init__(self) -> None:
        self._as_tensors: set[tree.Outline] = set()  # Arguments whose arrays get torch's methods.
        self._start()

    def _start(self) -> None:
        """Dynamo keeps its captures with a code object, and what it learns of shapes by name."""
        code = _entry.__code__.replace(co_name=f"opmux_call_{next(_entries)}")
        self._captures, self._hooks = 0, _global_hooks()
        entry = types.FunctionType(code, {"__name__": __name__, "__builtins__": __builtins__})
        validates = Distribution._validate_args
        self._compiled = torch.compile(entry, backend=self._backend, fullgraph=True)
        Distribution.set_default_validate_args(validates)  # Dynamo turns it off for the process.

    def _backend(self, module: torch.fx.GraphModule, examples: Sequence[Any]) -> Body:
        self._captures += 1
        return CapturedGraph(_thread.name, module, examples)

    def run(self, name: str, body: Body, args: Any, kwargs: Any) -> _Seen:
        if self._captures >= _MOST_CAPTURES or self._hooks != _global_hooks():
            self._start()
        _thread.name, last_call.seen = name, None
        undo_settings = _apply_settings()
        try:
            returned = call_on_copies(name, functools.partial(self._compiled, body), args, kwargs)
        except torch._dynamo.exc.FailOnRecompileLimitHit:
            self._start()
            return self.run(name, body, args, kwargs)
        except Exception as error:
            self._captures += 1
            failure = translate(name, error)
            raise failure from None if failure is error else error
        finally:
            undo_settings()
        seen, last_call.seen = last_call.seen, None
        tensors, numbers = seen[0].split(seen[1]) if seen else ([], [])
        return _Seen(seen and seen[0], tensors, numbers, returned)

    def bind(self, name: str, body: Body, arguments: Arguments, copies: bool) -> Call:
        """With `copies`, each tensor of the result that is no update is an output of its own."""
        foreign = not all(each.torch for each in arguments.tensors)
        as_tensors = foreign and arguments.outline in self._as_tensors
        if foreign and "is_tensor" in Reach(body).names:
            raise TraceError(
                f"{name} asks torch.is_tensor, which Dynamo answers with True for an array; "
                "use isinstance(x, torch.Tensor)"
            )
        try:
            return _bind(self, name, body, arguments, copies, as_tensors)
        except TraceError as error:
            if as_tensors or not foreign or not _NOT_NUMPY.search(str(error.__cause__)):
                raise
        call = _bind(self, name, body, arguments, copies, as_tensors=True)
        self._as_tensors.add(arguments.outline)
        return call


def _stand_in(tensor: Tensor | Kept, as_tensor: bool) -> Any:
    """Dynamo reads no elements. So handles, and arrays of any layout, pass as empty ones."""
    if tensor.torch and isinstance(tensor, Tensor):
        return tensor.source
    if tensor.torch or as_tensor or tensor.dtype == "bf16":
        return torch.empty(tensor.shape, dtype=getattr(torch, LONG_NAMES[tensor.dtype]))
    return np.empty(tensor.shape, numpy_dtype(tensor.dtype))


def _address(tensor: Any) -> int:
    return tensor.data_ptr() if isinstance(tensor, torch.Tensor) else address_of(tensor)


def _bind(
    capturer: Capturer, name: str, body: Body, arguments: Arguments, copies: bool, as_tensors: bool
) -> Call:
    given = [_stand_in(each, as_tensors) for each in arguments.tensors]
    by_id: dict[int, Any] = dict(zip(map(id, given), arguments.tensors, strict=True))
    pairs = zip(given, arguments.tensors, strict=True)
    by_address = {_address(each): own for each, own in pairs if each is not own.source}

    def own(item: Any) -> Any:
        if id(item) not in by_id:
            empty = not by_address or 0 in item.shape
            by_id[id(item)] = None if empty else by_address.get(_address(item))
            by_id[id(item)] = by_id[id(item)] or adapt(item)
        return by_id[id(item)]

    def run(numbers: Sequence[Any]) -> _Seen:
        return capturer.run(name, body, *arguments.rebuild(given, list(map(plain, numbers))))

    seen = run(arguments.numbers)
    if by_address and seen.graph and seen.graph.stores_tensors:
        raise TraceError(f"{name} stores an argument, which it cannot do with a handle or an array")
    program = seen.graph.program if seen.graph else _nothing(name)
    tensors = [own(each) for each in seen.tensors]
    updated = {id(tensors[each]) for each in program.updated}
    wanted: list[int] = []
    positions: dict[int, int] = {}

    def leaf(item: Any) -> Output | Given:
        if isinstance(item, Pending):
            if copies or item.index not in positions:
                positions[item.index] = len(wanted)
                wanted.append(item.index)
            return Output(positions[item.index], item.finish)
        if not isinstance(item, (torch.Tensor, np.ndarray)):
            if not is_fixed(item) and not isinstance(item, (int, float, np.number)):
                raise TraceError(
                    f"{name} returns a {type(item).__name__}; return tensors and numbers, or "
                    "lists, tuples, dicts and dataclasses of them"
                    + ", as a language model does with use_cache=False"
                    * ("Cache" in type(item).__name__)
                )
            return Given(item)
        tensor = own(item)
        if id(tensor) in updated or not copies and isinstance(tensor, Tensor):
            return Given(tensor.source, id(tensor) in updated)
        wanted.append(~len(tensors))
        tensors.append(tensor)
        return Output(len(wanted) - 1)

    result = tree.outline_of(seen.returned, leaf)
    trace, values = program.trace(tensors, seen.numbers, tuple(wanted))
    call = _Call(trace, arguments, tensors, values, result)
    call.body, call.seen, call.run = body, seen, run
    return call


def _nothing(name: str) -> Program:
    graph = torch.fx.Graph()
    graph.output(())
    return Program(name, torch.fx.GraphModule({}, graph))


def _modes() -> tuple[Any, ...]:
    autocast = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu")
    inference = torch.is_inference_mode_enabled()
    return autocast, inference, torch.is_grad_enabled(), torch.get_default_dtype()


def _leaves(result: Any) -> list[Any]:
    leaves: list[Any] = []
    tree.outline_of(result, leaves.append)
    return [repr(each) if isinstance(each, (int, float, str)) else id(each) for each in leaves]


class _Call(TracedCall):
    body: Body
    seen: _Seen
    run: Callable[[Sequence[Any]], _Seen]
    _confirmed: tuple[Any, Reach] | None = None  # When Dynamo last agreed, and what held then.

    @property
    def draws(self) -> bool | None:
        """Whether the function draws random numbers in Python. Without a graph, that is unknown."""
        return None if self.seen.graph is None else self.seen.graph.draws

    def renew(self, changes: dict[str, Any]) -> bool:
        """Dynamo's guards cost time for each tensor, so they are skipped where that is safe."""
        modes, confirmed = _modes(), self._confirmed
        if confirmed and not changes and confirmed[0] == modes and confirmed[1].unchanged():
            return True
        self._confirmed = None
        if (numbers := self.arguments.numbers_with(changes)) is None:
            return False
        reach = Reach(self.body, *self.arguments.particulars(), trusts_torch=True)
        then, now = self.seen, self.run(numbers)
        if now.graph is not then.graph or not all(map(operator.is_, now.tensors, then.tensors)):
            return False
        if _leaves(now.returned) != _leaves(then.returned) or not self.renumber(now.numbers):
            return False
        if reach.complete and not changes and not reach.arrays and reach.unchanged():
            attributes = [getattr(each.source, "__dict__", ()) for each in self.arguments.tensors]
            if reach.names.isdisjoint(itertools.chain(_TENSOR_STATE, *attributes)):
                self._confirmed = modes, reach
        return True
