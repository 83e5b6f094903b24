"""All that the blocking client and the asyncio one have in common, as steps for either to drive."""

import dataclasses
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from opmux import _exchange, errors
from opmux._batch import Batch, Flight
from opmux._connection import Connection, Options, Settings
from opmux._dtypes import STORAGE, name_of
from opmux._exchange import Patience, Steps
from opmux._function import BUILT_IN, Call, Function, Named, function, number_input
from opmux._memory import ARENA
from opmux._tensors import Tensor, adapt, export
from opmux.v1 import opmux_pb2 as pb

Op = str | Callable[..., Any]
"""A name, "name@version", or a function."""

C = TypeVar("C", bound="BaseClient")

_EXPLAIN = pb.ExecuteBatchRequest(explain=True).SerializeToString()


@dataclasses.dataclass
class Explanation:
    result: Any
    steps: Sequence[pb.Step]

    def __str__(self) -> str:
        return "\n".join(
            f"{' '.join(op.partition('@')[0] for op in step.ops)} on {step.device}: {step.strategy}"
            f", waited {step.queue_seconds * 1e6:.1f} us, ran {step.run_seconds * 1e6:.1f} us"
            for step in self.steps
        )


def _only(results: Sequence[Any]) -> Any:
    if isinstance(results[0], errors.Error):
        raise type(results[0])(*results[0].args)  # Itself, it would tie the call into a cycle.
    return results[0]


def bind(op: Function | Named, args: Sequence[Any], kwargs: dict[str, Any], out: Any) -> Call:
    call = op.bind(args, kwargs)
    if out is not None:
        call.write_result_to(out)
    return call


class BaseClient:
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

    def empty(self, shape: int | Iterable[int], dtype: Any = "f32") -> Any:
        """An array in shared memory. A dtype of PyTorch's gives a tensor of PyTorch's."""
        sizes = tuple(map(int, shape)) if isinstance(shape, Iterable) else (int(shape),)
        if min(sizes, default=0) < 0:
            raise errors.InvalidArgument(f"the shape {list(sizes)} has a negative size")
        name = name_of(dtype)
        return export(ARENA.empty(sizes, name)[0], name, type(dtype).__module__ == "torch")

    def share(self, tensor: Any) -> Any:
        """A copy in shared memory."""
        given = adapt(tensor.detach() if getattr(tensor, "requires_grad", False) else tensor)
        if given is None:
            raise errors.InvalidArgument(f"share takes a tensor, not a {type(tensor).__name__}")
        array = ARENA.empty(given.shape, given.dtype)[0]
        array[...] = given.array.astype(STORAGE[given.dtype], copy=False)
        return export(array, given.dtype, given.torch)

    def __repr__(self) -> str:
        return f"<opmux client of {self._connection.settings.address}>"

    def _ask(self, method: str, request: Any, reply: Any) -> Steps[Any]:
        patience = Patience(self._connection, self._options.timeout)
        wire = request.SerializeToString()
        return reply.FromString(
            (yield from _exchange.unary(self._connection, method, wire, patience))
        )

    def _resolve(self, op: Op) -> Steps[Function | Named]:
        if not isinstance(op, str):
            return function(op)
        if op in BUILT_IN:
            return BUILT_IN[op]
        name, _, version = op.partition("@")
        known = self._connection.outputs
        if op not in known:
            own = [each for key, each in self._connection.registered.items() if key[0] == name]
            versions = own or (yield from self._ops(name or "?"))
            wanted = version.lstrip("=").split(".")[: 3 if version.startswith("=") else 1]
            fitting = [
                each for each in versions if each.version.split(".")[: len(wanted)] == wanted
            ]
            known[op] = len((fitting or versions)[-1].outputs)
        return Named(name, version, known[op])

    def _batch(self, calls: Sequence[Call], extra: bytes = b"") -> Batch:
        return Batch(calls, self._options.wire + extra, bool(self._connection.socket))

    def _fly(self, flight: Flight) -> Steps[list[Any]]:
        failures = yield from _exchange.execute(self._connection, flight, self._options.timeout)
        return flight.deliver(failures)

    def _finish(self, flight: Flight) -> Steps[Any]:
        return _only((yield from self._fly(flight)))

    def _start(
        self, op: Op, args: Sequence[Any], kwargs: dict[str, Any], out: Any, extra: bytes = b""
    ) -> Steps[Flight]:
        call = bind((yield from self._resolve(op)), args, kwargs, out)
        return Flight(self._batch([call], extra))

    def _run(self, op: Op, args: Sequence[Any], kwargs: dict[str, Any], out: Any) -> Steps[Any]:
        return (yield from self._finish((yield from self._start(op, args, kwargs, out))))

    def _explain(
        self, op: Op, args: Sequence[Any], kwargs: dict[str, Any], out: Any
    ) -> Steps[Explanation]:
        flight = yield from self._start(op, args, kwargs, out, _EXPLAIN)
        result = yield from self._finish(flight)
        return Explanation(result, list(flight.response.steps) if flight.response else [])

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
            answers = iter((yield from self._fly(Flight(self._batch(calls)))))
            results = [next(answers) if isinstance(each, Call) else each for each in results]
        return results if return_exceptions else [_only([each]) for each in results]

    def _register(
        self, op: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], **about: str
    ) -> Steps[str]:
        request = pb.RegisterOpRequest(definition=function(op).define(args, kwargs))
        request.definition.MergeFrom(pb.OpDefinition(**about))  # type: ignore[arg-type]
        yield from self._ask("RegisterOp", request, pb.RegisterOpResponse)
        name, version = about["name"], about["version"]
        self._connection.registered[name, version] = request.definition
        self._connection.outputs = {}
        return f"{name}@={version}"

    def _unregister(self, name: str, version: str) -> Steps[None]:
        self._connection.registered.pop((name, version), None)
        self._connection.outputs = {}
        request = pb.UnregisterOpRequest(name=name, version=version)
        yield from self._ask("UnregisterOp", request, pb.UnregisterOpResponse)

    def _ops(self, name: str) -> Steps[list[pb.OpInfo]]:
        request = pb.ListOpsRequest(name=name)
        return list((yield from self._ask("ListOps", request, pb.ListOpsResponse)).ops)

    def _stats(self) -> Steps[pb.GetStatsResponse]:
        return self._ask("GetStats", pb.GetStatsRequest(), pb.GetStatsResponse)


class BasePrepared:
    """A call that is bound to its tensors, and encoded, once."""

    def __init__(
        self,
        client: BaseClient,
        op: Function | Named,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        out: Any,
    ) -> None:
        self._client, self._op, self._args, self._kwargs, self._out = client, op, args, kwargs, out
        self._call = bind(op, args, kwargs, out)
        self._batch = client._batch([self._call])
        self._lock = threading.Lock()  # Guards the inputs that hold numbers.
        _, keys, outlines = self._call.arguments.outline[2][1]
        self._slots = {
            key: leaf[1:]
            for key, (kind, _, leaf) in zip(keys, outlines, strict=True)
            if kind is None and leaf[0] == "number"
        }
        trace = self._call.trace
        self._holders = [
            (tensor, holder)
            for tensor, holder in zip(trace.call[1] if trace else (), self._call.inputs)  # noqa: B905
            if trace and tensor in trace.graph.numbers and isinstance(holder, Tensor)
        ]

    def _start(self, changes: dict[str, Any]) -> Flight:
        trace, numbers = self._call.trace, list(self._call.arguments.numbers)
        if trace is None and not changes:
            return Flight(self._batch)
        for key, value in changes.items():
            slot, kind = self._slots.get(key, (0, None))
            value = value.item() if isinstance(value, np.generic) else value
            if type(value) is not kind:
                break
            numbers[slot] = value
        else:
            if trace and (replayed := trace.graph.tape.replay(numbers)) is not None:
                with self._lock:
                    for tensor, holder in self._holders:
                        holder.array = number_input(trace, tensor, replayed).array
                    return Flight(self._batch)
        call = bind(self._op, self._args, self._kwargs | changes, self._out)
        return Flight(self._client._batch([call]))
