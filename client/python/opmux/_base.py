"""All that the blocking client and the asyncio one have in common, as steps for either to drive."""

import dataclasses
import functools
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ParamSpec, TypeVar

from opmux import errors
from opmux._core.dtypes import STORAGE, name_of
from opmux._core.tensors import adapt, export
from opmux._function import BUILT_IN, Named, Python, Runnable, bind
from opmux._graph.call import Call
from opmux._memory.arena import ARENA
from opmux._prepared import Preparation
from opmux._shortcut import Shortcut
from opmux._transport import exchange, registry
from opmux._transport.batch import Batch, Flight
from opmux._transport.connection import Connection, remember
from opmux._transport.package import OnnxFiles, Package
from opmux._transport.settings import Options, Settings
from opmux._transport.steps import RetryPolicy, Steps, ask
from opmux.v1 import opmux_pb2 as pb

Op = str | Callable[..., Any]
"""A name, "name@version", or a function."""

Model = str | os.PathLike[str] | Callable[..., Any]
"""The path of an ONNX file, a PyTorch module, or a function."""

C = TypeVar("C", bound="BaseClient")
P = ParamSpec("P")
T = TypeVar("T")

_EXPLAIN = pb.ExecuteBatchRequest(explain=True).SerializeToString()


@dataclasses.dataclass
class Explanation:
    result: Any
    steps: Sequence[pb.Step]
    version: str = ""  # The one that answered, of a registered op.
    stack: pb.Stack | None = None  # For a registered op: the calls that ran as one.

    def __str__(self) -> str:
        lines = [
            f"{', '.join(step.nodes)}{': ' if step.nodes else ''}"
            f"{' '.join(op.partition('@')[0] for op in step.ops)} on {step.device}: {step.strategy}"
            f", waited {step.queue_seconds * 1e6:.1f} us, ran {step.run_seconds * 1e6:.1f} us"
            for step in self.steps
        ]
        if (stack := self.stack) is not None and stack.obstacle:
            lines.append(f"not stacked: {stack.obstacle}")
        elif stack is not None:
            axes = list(stack.row_axes)
            lines.append(f"row axes {axes}; in this run: calls {stack.calls}, rows {stack.rows}")
        return "\n".join(lines)


def _only(results: Sequence[Any]) -> Any:
    if isinstance(results[0], errors.Error):
        raise type(results[0])(*results[0].args)  # Itself, it would tie the call into a cycle.
    return results[0]


def uncompiled(method: Callable[P, T]) -> Callable[P, T]:
    """Keeps torch.compile out of a method, so that a compiled function can call it."""
    disabled: list[Callable[P, T]] = []

    @functools.wraps(method)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        if not disabled:
            if "torch._dynamo" not in sys.modules:
                return method(*args, **kwargs)
            disabled.append(sys.modules["torch"].compiler.disable(method))
        return disabled[0](*args, **kwargs)

    return call


class BaseClient:
    _BLOCKING: bool  # Whether the caller waits for each call, and so cannot touch its tensors.

    def __init__(self, address: str | None = None, **settings: Any) -> None:
        names = {field.name for field in dataclasses.fields(Options)}
        self._options = Options(**{key: settings.pop(key) for key in names & settings.keys()})
        given = {"address": address, **settings}.items()
        self._connection = Connection(Settings(**{k: v for k, v in given if v is not None}))

    def options(self: C, **changes: Any) -> C:
        """A view of this client with another `timeout`, `priority`, `device` or `fast`."""
        view = object.__new__(type(self))
        vars(view).update(vars(self), _options=dataclasses.replace(self._options, **changes))
        return view

    @uncompiled
    def empty(self, shape: int | Iterable[int], dtype: Any = "f32") -> Any:
        """An array in shared memory. A dtype of PyTorch's gives a tensor of PyTorch's."""
        sizes = tuple(map(int, shape)) if isinstance(shape, Iterable) else (int(shape),)
        if min(sizes, default=0) < 0:
            raise errors.InvalidArgument(f"the shape {list(sizes)} has a negative size")
        name = name_of(dtype)
        return export(ARENA.empty(sizes, name)[0], name, type(dtype).__module__ == "torch")

    @uncompiled
    def share(self, tensor: Any) -> Any:
        """A copy in shared memory."""
        given = adapt(tensor)
        if given is None:
            raise errors.InvalidArgument(f"share takes a tensor, not a {type(tensor).__name__}")
        array = ARENA.empty(given.shape, given.dtype)[0]
        array[...] = given.array.astype(STORAGE[given.dtype], copy=False)
        return export(array, given.dtype, given.torch)

    def __repr__(self) -> str:
        return f"<opmux client of {self._connection.settings.address}>"

    def _retry_policy(self) -> RetryPolicy:
        return RetryPolicy(self._connection, self._options.timeout)

    def _resolve(self, op: Op) -> Steps[Runnable]:
        if not isinstance(op, str):
            return Python(op)
        if op in BUILT_IN:
            return BUILT_IN[op]
        name, _, version = op.partition("@")
        catalog = self._connection.catalog
        if (outline := catalog.outlines.get(op)) is None:
            steps = registry.find_outline(self._connection, name, version, self._retry_policy())
            outline = catalog.outlines[op] = yield from steps
        return Named(name, version, *outline)

    def _batch(self, calls: Sequence[Call], blocking: bool, extra: bytes = b"") -> Batch:
        return Batch(calls, self._options.wire + extra, self._connection.socket, blocking)

    def _flight(self, call: Call, blocking: bool) -> Flight:
        """A call that has been made before becomes a prepared call by itself."""
        batch = self._batch([call], blocking)
        if not self._connection.settings.balance:  # Each replica would have to learn the handle.
            batch.handles, batch.moves = self._connection.handles_for(batch.form()), True
        return Flight(batch)

    def _fly(self, flight: Flight) -> Steps[list[Any]]:
        connection, batch = self._connection, flight.batch
        retry = self._retry_policy()
        try:
            failures = yield from exchange.execute(connection, flight, retry)
        except exchange.SocketGone as error:
            if not batch.blocking:  # Its arguments may have changed since.
                raise errors.Unavailable(*error.args) from None
            flight = Flight(Batch(batch.calls, batch.options, connection.socket, True))
            failures = yield from exchange.execute(connection, flight, retry)
        return flight.deliver(failures)

    def _finish(self, flight: Flight) -> Steps[Any]:
        return _only((yield from self._fly(flight)))

    def _bind(self, op: Op, args: Sequence[Any], kwargs: dict[str, Any], out: Any) -> Steps[Call]:
        return bind((yield from self._resolve(op)), args, kwargs, out)

    def _run(
        self, op: Op, args: Sequence[Any], kwargs: dict[str, Any], out: Any, key: Any
    ) -> Steps[Any]:
        """`key` is that of the call's shortcut, if it can have one."""
        call = yield from self._bind(op, args, kwargs, out)
        if key is None:
            return (yield from self._finish(self._flight(call, self._BLOCKING)))
        flight, result = yield from self._run_with_rooms(call, key)
        shortcuts = self._connection.shortcuts
        remember(shortcuts, key, Shortcut.of(flight, args) if key in shortcuts else None)
        return result

    def _run_with_rooms(self, call: Call, key: Any) -> Steps[tuple[Flight, Any]]:
        """Only the daemon knows a model's results. Large ones get room in shared memory, on the
        guess that they have the types that they had the last time.
        """
        guesses, unknown = self._connection.large_results, call.types
        guess = guesses.get(key) if not any(unknown) else None
        if guess and len(guess) == len(unknown):
            call.types = guess
            flight = self._flight(call, self._BLOCKING)
            if not isinstance(
                (results := (yield from self._fly(flight)))[0], errors.InvalidArgument
            ):
                return flight, _only(results)
            call.types = unknown
        flight = self._flight(call, self._BLOCKING)
        result = yield from self._finish(flight)
        if not any(unknown) and (any(found := flight.large_results()) or guess):
            # After one wrong guess there is no other, since shapes may follow from the data.
            remember(guesses, key, None if key in guesses else found)
        return flight, result

    def _prepare(
        self, op: Op, args: Sequence[Any], kwargs: dict[str, Any], out: Any
    ) -> Steps[Preparation]:
        batch = functools.partial(self._batch, blocking=self._BLOCKING)
        return Preparation(
            self._connection, batch, (yield from self._resolve(op)), args, kwargs, out
        )

    def _explain(
        self, op: Op, args: Sequence[Any], kwargs: dict[str, Any], out: Any
    ) -> Steps[Explanation]:
        call = yield from self._bind(op, args, kwargs, out)
        flight = Flight(self._batch([call], self._BLOCKING, _EXPLAIN))
        result = yield from self._finish(flight)
        response = flight.response or pb.ExecuteBatchResponse()
        name, _, asked = op.partition("@") if isinstance(op, str) else ("", "", "")
        version = asked[1:] if asked.startswith("=") else response.versions.get(name, "")
        stack = response.stack if response.HasField("stack") else None
        return Explanation(result, list(response.steps), version, stack)

    def _map(
        self,
        op: Op,
        columns: Sequence[Iterable[Any]],
        kwargs: dict[str, Any],
        out: Any,
        return_exceptions: bool,
    ) -> Steps[list[Any]]:
        resolved = yield from self._resolve(op)
        lists = [list(each) for each in (*columns, *([] if out is None else [out]))]
        if len({len(each) for each in lists}) != 1 or not columns:
            lengths = [len(each) for each in lists]
            raise errors.InvalidArgument(f"map takes lists of one length, but has {lengths}")
        results: list[Any] = []
        for i, row in enumerate(zip(*lists, strict=True)):
            args, target = (row, None) if out is None else (row[:-1], row[-1])
            try:
                results.append(bind(resolved, args, kwargs, target))
            except errors.Error as error:
                if not return_exceptions:
                    raise type(error)(f"item {i}: {error}") from None
                results.append(error)
        if calls := [each for each in results if isinstance(each, Call)]:
            answers = iter((yield from self._fly(Flight(self._batch(calls, self._BLOCKING)))))
            results = [next(answers) if isinstance(each, Call) else each for each in results]
        return results if return_exceptions else [_only([each]) for each in results]

    def _register(
        self, op: Model, args: Sequence[Any], kwargs: dict[str, Any], **about: str
    ) -> Steps[str]:
        if not isinstance(op, (str, os.PathLike)):
            package = Package.of(Python(getattr(op, "_orig_mod", op)).define(args, kwargs))
        elif args or kwargs:
            raise errors.InvalidArgument("an ONNX file says what its inputs are; give no examples")
        else:
            package = Package(pb.OpDefinition(), onnx=(yield functools.partial(OnnxFiles, op)))
        package.definition.MergeFrom(pb.OpDefinition(**about))  # type: ignore[arg-type]
        yield from registry.register(self._connection, package, self._retry_policy())
        return f"{about['name']}@={about['version']}"

    def _update(self, name: str, weights: Any) -> Steps[str]:
        return registry.update(self._connection, name, weights, self._retry_policy())

    def _unregister(self, name: str, version: str) -> Steps[None]:
        return registry.unregister(self._connection, name, version, self._retry_policy())

    def _ops(self, name: str) -> Steps[list[pb.OpInfo]]:
        return registry.list_ops(self._connection, name, self._retry_policy())

    def _stats(self) -> Steps[pb.GetStatsResponse]:
        return ask(self._connection, "GetStats", b"", pb.GetStatsResponse, self._retry_policy())

    def _close(self) -> None:
        registry.stop_keeping(self._connection)
        self._connection.reconnect()
        self._connection.shortcuts.clear()
        self._connection.in_use = False
        ARENA.trim()
