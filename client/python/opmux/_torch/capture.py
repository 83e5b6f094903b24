"""Binds a function with torch arguments to a call, through TorchDynamo.

Dynamo runs the function's Python, checks at each call that all it read is unchanged, and hands its
tensor work to a backend. Ours computes nothing. It notes the operands and gives a placeholder for
each result, so the caller can send the work when it likes: alone, in a batch or on a stream.
"""

import functools
import itertools
import operator
import os
import threading
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch._dynamo

from opmux._core import tree
from opmux._core.arguments import Arguments, call_on_copies, is_fixed
from opmux._core.dtypes import LONG_NAMES, numpy_dtype
from opmux._core.reach import Reach
from opmux._core.tensors import Kept, Tensor, adapt, address_of
from opmux._graph.call import Call, Given, Output, TracedCall
from opmux._graph.graph import plain
from opmux._graph.number import Number
from opmux._ops import OPS
from opmux._torch import checks
from opmux._torch.aten import to_aten
from opmux._torch.lowering import Program, hint
from opmux.errors import Error, InvalidArgument, TraceError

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

_TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep

_entries = itertools.count()
_thread = threading.local()


def _entry(function: Body, args: Any, kwargs: Any) -> Any:
    return function(*args, **kwargs)


class _Pending:
    """Stands for a result of the graph."""

    def __init__(self, index: int, finish: Callable[[Any], Any] | None = None) -> None:
        self.index, self.finish = index, finish

    def as_subclass(self, kind: type) -> "_Pending":
        return _Pending(self.index, operator.methodcaller("as_subclass", kind))


class _Graph:
    """What Dynamo calls in place of a graph that it has captured."""

    def __init__(self, name: str, module: torch.fx.GraphModule, examples: Sequence[Any]) -> None:
        checks.refuse_stored_results(name)
        checks.refuse_other_promotion(name, module)
        checks.refuse_rounded_integers(name, module, examples)
        fakes = [_unwrap_float(each) for each in module.graph.find_nodes(op="placeholder")]
        module.recompile()
        with torch._guards.detect_fake_mode(fakes), torch.inference_mode(False):
            aten = to_aten(name, module, [_own_memory(each) for each in fakes])
        self.program = program = Program(name, aten.module, aten.updated)
        self._returned_inputs = aten.returned_inputs
        self._pending = [_Pending(i) for i in range(len(program.results))]
        self._numeric = [i for i in range(len(program.results)) if not program.gives_tensor(i)]
        others = {*self._numeric, *aten.returned_inputs}
        self._computed = tuple([i for i in range(len(program.results)) if i not in others])
        with torch._subclasses.fake_tensor.unset_fake_temporarily():
            self._numbers([hint(each) for each in examples])  # It refuses what has no lowering.
        checks.refuse_other_results(name, module, program.results)

    def split(self, operands: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """The tensors and the numbers. Dynamo passes a float in a tensor."""
        tensors = list(itertools.compress(operands, self.program.is_tensor))
        others = itertools.compress(operands, map(operator.not_, self.program.is_tensor))
        return tensors, [each.item() if torch.is_tensor(each) else each for each in others]

    def _numbers(self, operands: Sequence[Any]) -> list[Any]:
        tensors, numbers = self.split(operands)
        trace, values = self.program.trace(list(map(adapt, tensors)), numbers, self._computed)
        return [values[each.slot] if isinstance(each, Number) else each for each in trace.result]

    def __call__(self, *operands: Any) -> list[Any]:
        _thread.seen = self, operands
        results: list[Any] = list(self._pending)
        for at, operand in self._returned_inputs.items():
            results[at] = operands[operand]
        if self._numeric:
            numbers = self._numbers(operands)
            for at in self._numeric:
                results[at] = numbers[at]
        return results


def _unwrap_float(node: torch.fx.Node) -> Any:
    """The placeholder's fake value, after making one that only carries a float that float."""
    users = list(node.users)
    carrier = node.meta["grapharg"].pass_arg_as_tensor and users
    if not carrier or not all(each.target == "item" for each in users):
        return node.meta["example_value"]
    for each in users:
        each.replace_all_uses_with(node)
        node.graph.erase_node(each)
    return users[0].meta["example_value"]


def _own_memory(fake: Any) -> Any:
    """Inputs are taken not to overlap. Each call checks that for the ones that it updates."""
    if not isinstance(fake, torch.Tensor):
        return fake
    return torch.empty_strided(fake.shape, fake.stride(), dtype=fake.dtype, device=fake.device)


def _translate(name: str, error: Exception) -> Error:
    cause = getattr(error, "inner_exception", error)
    if isinstance(cause, Error):
        return cause
    text = str(cause).partition("\nfrom user code:")[0]
    lines = [line.strip().removeprefix("Explanation: ") for line in text.strip().splitlines()[:2]]
    why = ". ".join(line.rstrip(".") for line in lines if line)
    frames = [f"{each.filename}:{each.lineno}" for each in getattr(error, "real_stack", None) or ()]
    users = [each for each in frames if not each.startswith((_TORCH_FOLDER, __file__))]
    where = f" at {users[-1]}" if users else ""
    if "got RuntimeError(" in why or "got IndexError(" in why:
        return InvalidArgument(f"PyTorch refuses a step of {name}{where}: {why}")
    method = next((each for each in OPS if f"attribute '{each}'" in text), None)
    advice = f"use opmux.ops.{method}" if method else "move that step out of the function"
    if "as_subclass" in why:  # Such as torchvision's tv_tensors.Image.
        advice = "pass a plain tensor, which x.as_subclass(torch.Tensor) gives"
    return TraceError(
        f"PyTorch cannot capture {name} as one graph{where}: {why}. To go on, {advice}, or use "
        'torch.compile(backend="opmux"), which leaves such steps to PyTorch'
    )


class _Seen(NamedTuple):
    """One run of the function's Python."""

    graph: _Graph | None  # None if it does no tensor work.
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
        self._captures = 0
        entry = types.FunctionType(code, {"__name__": __name__, "__builtins__": __builtins__})
        self._compiled = torch.compile(entry, backend=self._backend, fullgraph=True)

    def _backend(self, module: torch.fx.GraphModule, examples: Sequence[Any]) -> Body:
        self._captures += 1
        return _Graph(_thread.name, module, examples)

    def run(self, name: str, body: Body, args: Any, kwargs: Any) -> _Seen:
        if self._captures >= _MOST_CAPTURES:
            self._start()
        _thread.name, _thread.seen = name, None
        undo_settings = _apply_settings()
        try:
            returned = call_on_copies(name, functools.partial(self._compiled, body), args, kwargs)
        except torch._dynamo.exc.FailOnRecompileLimitHit:
            self._start()
            return self.run(name, body, args, kwargs)
        except Exception as error:
            self._captures += 1
            failure = _translate(name, error)
            raise failure from None if failure is error else error
        finally:
            undo_settings()
        seen, _thread.seen = _thread.seen, None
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
            if as_tensors or not foreign or "has no attribute" not in str(error):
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
    program = seen.graph.program if seen.graph else _nothing(name)
    tensors = [own(each) for each in seen.tensors]
    updated = {id(tensors[each]) for each in program.updated}
    wanted: list[int] = []
    positions: dict[int, int] = {}

    def leaf(item: Any) -> Output | Given:
        if isinstance(item, _Pending):
            if copies or item.index not in positions:
                positions[item.index] = len(wanted)
                wanted.append(item.index)
            return Output(positions[item.index], item.finish)
        if not isinstance(item, (torch.Tensor, np.ndarray)):
            if not is_fixed(item) and not isinstance(item, (int, float, np.number)):
                raise TraceError(
                    f"{name} returns a {type(item).__name__}; return tensors and numbers, or "
                    "lists, tuples, dicts and dataclasses of them"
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
