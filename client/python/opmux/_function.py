"""What can be run, and the choice of the front end that binds it to a call's arguments."""

import functools
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

from opmux._core import forks, tree
from opmux._core.arguments import Arguments
from opmux._core.dtypes import FLOATS, HALVES, scalar_array
from opmux._core.reach import Reach, global_generators
from opmux._core.tensors import Kept, Tensor
from opmux._graph.call import Call, Output
from opmux._graph.definition import Definition
from opmux._graph.graph import draw_key, plain
from opmux._graph.trace import Callee, Traces, make_op
from opmux._numpy import tracer
from opmux._ops import OPS
from opmux.errors import InvalidArgument, TraceError

Body = Callable[..., Any]


class _Cache:
    """What each front end remembers of one function. Both check an entry before they use it."""

    def __init__(self) -> None:
        self.traces = Traces()
        self._capturer: Any = None

    def capture(self, *what: Any) -> Any:
        if self._capturer is not None:
            return self._capturer.bind(*what)
        with forks.IMPORTING:  # PyTorch imports more of itself all through a first capture.
            from opmux._torch.capture import Capturer

            self._capturer = self._capturer or Capturer()
            return self._capturer.bind(*what)


class Function:
    """A Python function that the daemon runs. Called directly, it is the plain function."""

    __wrapped__: Body

    def __init__(self, body: Body) -> None:
        functools.update_wrapper(self, body, updated=())
        self._cache = _Cache()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, **kwargs)

    def __set_name__(self, owner: type, name: str) -> None:
        """A method becomes the plain function again, which Dynamo can follow through super()."""
        if isinstance(self.__wrapped__, types.FunctionType):
            setattr(owner, name, self.__wrapped__)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        found: Any = sys.modules.get(self.__module__)
        path: str = getattr(self, "__qualname__", "")
        for name in path.split("."):
            found = getattr(found, name, None)
        return path if found is self else (Function, (self.__wrapped__,))


def function(body: Body) -> Function:
    """Gives `body` its own cache of traces. Functions without one share a bounded cache."""
    if not callable(body):
        raise TraceError(f"an op is a name or a function, not a {type(body).__name__}")
    return body if isinstance(body, Function) else Function(body)


@functools.lru_cache(128)
def _shared_cache(_code: Any) -> _Cache:
    """For functions without the decorator, such as a lambda that is made anew for each call."""
    return _Cache()


class Python:
    """A user's function, module or other callable."""

    def __init__(self, op: Any) -> None:
        inner = getattr(op, "__func__", op) if isinstance(op, types.MethodType) else op
        if isinstance(inner, Function):
            self._cache = inner._cache
            self.body = inner.__wrapped__
            if inner is not op:
                self.body = types.MethodType(self.body, op.__self__)
        elif callable(op):
            inner = op.func if isinstance(op, functools.partial) else inner
            built_in = isinstance(inner, (types.BuiltinFunctionType, types.MethodDescriptorType))
            code: Any = inner.__qualname__ if built_in else getattr(inner, "__code__", type(inner))
            self._cache, self.body = _shared_cache(code), op
        else:
            raise TraceError(f"an op is a name or a function, not a {type(op).__name__}")
        named = getattr(self.body, "func", self.body)
        self.name: str = getattr(named, "__name__", type(named).__name__)

    def bind(self, args: Sequence[Any], kwargs: dict[str, Any], copies: bool) -> Call:
        """With `copies`, the daemon writes every tensor of the result that is not an update."""
        arguments = Arguments(args, kwargs)
        if not arguments.torch:
            return tracer.bind(self.name, self.body, self._cache.traces, arguments)
        call: Call = self._cache.capture(self.name, self.body, arguments, copies)
        return call

    def once(
        self, action: Callable[[], Any], why: str, torch: bool, own_check: bool = False
    ) -> Any:
        """Takes an action that runs the function one time for many calls, if that is right.

        Other threads may draw from the global generators meanwhile, so those count only where
        nothing else can tell. PyTorch's own draws are in its graph, and are refused there.
        With `own_check`, the action itself refuses a function that keeps state.
        """
        before, generators = Reach(self.body, thorough=True), global_generators(not torch)
        result = action()
        draws = getattr(result, "draws", None)  # Dynamo knows.
        unsure = draws is None and not before.sees_all_code
        if draws or not (own_check or before.unchanged()):
            raise TraceError(
                f"{self.name} draws random numbers or changes Python's state, {why}; "
                "do that outside and pass the result as an argument, or use mux.run"
            )
        if unsure and generators != global_generators(not torch):
            raise TraceError(
                f"{self.name} draws random numbers, {why}; pass them as an argument. If another "
                "thread drew them, give that thread a generator of its own"
            )
        return result

    def define(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Definition:
        """For other clients, who pass tensors of any shapes and nothing else."""
        arguments = Arguments(args, kwargs)
        leaves: list[Any] = []
        tree.replace_leaves(arguments.outline, leaves.append)
        in_dict = any(
            isinstance(each, dict) for each, _ in tree.containers((*args, *kwargs.values()))
        )
        if in_dict or sum(each[0] == "tensor" for each in leaves) != len(arguments.tensors):
            raise TraceError("give a separate example for each input, and none in a dict")
        define = tracer.define
        if arguments.torch:
            with forks.IMPORTING:
                from opmux._torch.define import define
        once = functools.partial(define, self.name, self.body, arguments)
        is_module = arguments.torch and isinstance(self.body, sys.modules["torch"].nn.Module)
        why = "which a registered op cannot do"
        made: Definition = self.once(once, why, arguments.torch, own_check=is_module)
        # It may have a source of random numbers of its own.
        if not Reach(self.body).complete and not made.same_as(once()):
            raise TraceError(
                f"{self.name} draws random numbers, or reads something else that keeps changing; "
                "pass that as an argument"
            )
        return made


class BuiltIn:
    """One of opmux's own functions. It takes any library's tensors, by PyTorch's rules."""

    def __init__(self, name: str, body: Body) -> None:
        self._name, self._body, self._traces = name, body, Traces()

    def bind(self, args: Sequence[Any], kwargs: dict[str, Any], copies: bool) -> Call:
        return tracer.bind_op(self._name, self._body, self._traces, Arguments(args, kwargs))


class Named:
    """An op that only the daemon knows: a registered one, a plugin's, or a chosen version."""

    def __init__(self, name: str, version: str, outputs: int, key_at: int | None) -> None:
        """`key_at` is the place of its random key among its inputs, if it takes one."""
        self._name, self._version, self._outputs, self._key_at = name, version, outputs, key_at
        leaves = tuple((None, None, Output(i)) for i in range(outputs))
        self._result: tree.Outline = leaves[0] if outputs == 1 else (tuple, None, leaves)

    def bind(self, args: Sequence[Any], kwargs: dict[str, Any], copies: bool) -> Call:
        if any(isinstance(each, dict) for each, _ in tree.containers(args)):
            raise InvalidArgument(f"{self._name} takes its inputs by position, not in a dict")
        arguments = Arguments(args, {})
        dtypes = [tensor.dtype for tensor in arguments.tensors]
        inputs: list[Tensor | Kept] = []

        def add(leaf: tuple[Any, ...]) -> None:
            if leaf[0] == "fixed":
                raise InvalidArgument(f"{self._name} takes tensors and numbers, not {leaf[1]!r}")
            if leaf[0] == "tensor":
                return inputs.append(arguments.tensors[leaf[1]])
            number = plain(arguments.numbers[leaf[1]])
            fitting = [each for each in dtypes if type(number) is int or each in FLOATS]
            dtype = next(iter(fitting), "i64" if type(number) is int else "f32")
            dtype = "f32" if dtype in HALVES else dtype
            return inputs.append(Tensor(scalar_array(number, dtype), dtype))

        tree.replace_leaves(arguments.outline, add)
        attrs = {key: plain(value) for key, value in kwargs.items() if value is not None}
        heading = make_op(self._name, attrs).SerializeToString()
        callee = Callee(self._name, heading, version=self._version)
        call = Call(callee, arguments, inputs, [None] * self._outputs, self._result)
        if len(inputs) == self._key_at:
            call.key = Tensor(draw_key(arguments.torch), "i64")
            inputs.append(call.key)
        return call


Runnable = Python | BuiltIn | Named


def bind(op: Runnable, args: Sequence[Any], kwargs: dict[str, Any], out: Any) -> Call:
    call = op.bind(args, kwargs, copies=out is not None)
    if out is not None:
        call.write_result_to(out)
    return call


def _built_in(name: str) -> BuiltIn:
    def body(*args: Any, **kwargs: Any) -> Any:
        if name in ("cat", "stack") and args and not isinstance(args[0], (list, tuple)):
            args = (args,)
        try:
            return OPS[name](*args, **kwargs)
        except TraceError:
            raise
        except TypeError as error:
            why = str(error).rpartition("() ")[2]
            raise InvalidArgument(f"{name}: {why}; `opmux ops {name}` describes it") from None

    return BuiltIn(name, body)


BUILT_IN = {name: _built_in(name) for name in OPS}
IDENTITY = BuiltIn("identity", lambda tensors: tensors)
