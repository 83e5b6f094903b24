"""The blocking client."""

import concurrent.futures
from collections.abc import Iterable
from typing import Any

from opmux._base import BaseClient, Model, Op, uncompiled
from opmux._base import Explanation as Explanation
from opmux._prepared import Preparation
from opmux._shortcut import key_of
from opmux._stream import Stream
from opmux._transport import senders
from opmux._transport.steps import drive
from opmux.v1 import opmux_pb2 as pb


class Prepared:
    """A call that is bound to its tensors, and planned, once. Each run reads them afresh."""

    def __init__(self, client: BaseClient, preparation: Preparation) -> None:
        self._client, self._preparation = client, preparation

    @uncompiled
    def __call__(self, **changes: Any) -> Any:
        """Keyword arguments may be given anew, for this run."""
        client, preparation = self._client, self._preparation
        result = preparation.replay(changes, client._options.timeout)
        if result is NotImplemented:
            flight = preparation.start(changes)
            result = drive(client._connection, client._finish(flight))
            preparation.succeeded(flight)
        return result


class Client(BaseClient):
    """Thread-safe and picklable. It connects at its first call, and again after a restart."""

    _BLOCKING = True

    @uncompiled
    def run(self, op: Op, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        """Runs an op or a function. Results are PyTorch's if an argument is, and else NumPy's."""
        connection, options = self._connection, self._options
        key = key_of(op, options.wire, args, kwargs) if out is None else None
        if shortcut := connection.shortcuts.get(key):
            result = shortcut.run(connection, args, options.timeout)
            if result is not NotImplemented:
                return result
        return drive(connection, self._run(op, args, kwargs, out, key))

    @uncompiled
    def map(
        self,
        op: Op,
        /,
        *columns: Iterable[Any],
        out: Iterable[Any] | None = None,
        return_exceptions: bool = False,
        **kwargs: Any,
    ) -> list[Any]:
        """As Python's map, in one call. Every item gets the keyword arguments."""
        return drive(self._connection, self._map(op, columns, kwargs, out, return_exceptions))

    @uncompiled
    def submit(
        self, op: Op, /, *args: Any, out: Any = None, **kwargs: Any
    ) -> concurrent.futures.Future[Any]:
        """As run, without waiting. It copies each argument that is not from `share` or `empty`."""
        call = drive(self._connection, self._bind(op, args, kwargs, out))
        flight = self._flight(call, blocking=False)
        return senders.submit(self._connection, self._finish(flight))

    @uncompiled
    def prepare(self, op: Op, /, *args: Any, out: Any = None, **kwargs: Any) -> Prepared:
        return Prepared(self, drive(self._connection, self._prepare(op, args, kwargs, out)))

    @uncompiled
    def explain(self, op: Op, /, *args: Any, out: Any = None, **kwargs: Any) -> Explanation:
        """Runs it, and also tells how the daemon did."""
        return drive(self._connection, self._explain(op, args, kwargs, out))

    def stream(self) -> Stream:
        return Stream(self)

    def register(
        self,
        name: str,
        op: Model,
        /,
        *args: Any,
        version: str = "1.0.0",
        doc: str = "",
        deprecation: str = "",
        **kwargs: Any,
    ) -> str:
        """Makes an ONNX file, a module or a function an op for all, and returns "name@=version".

        The tensors among the arguments show its inputs' dtypes and ranks. All else is fixed:
        this client keeps a snapshot of the weights, to send again after a restart.
        """
        about = {"name": name, "version": version, "doc": doc, "deprecation": deprecation}
        return drive(self._connection, self._register(op, args, kwargs, **about))

    def update(self, name: str, weights: Any, /) -> str:
        """Publishes a module's weights, or some by name, as the next patch version of a model.

        It returns "name@=version" once calls get that version, which replaces the one before.
        """
        return drive(self._connection, self._update(name, weights))

    def unregister(self, name: str, version: str = "1.0.0") -> None:
        drive(self._connection, self._unregister(name, version))

    def ops(self, name: str = "") -> list[pb.OpInfo]:
        """Each version of that op, or of all."""
        return drive(self._connection, self._ops(name))

    def stats(self) -> pb.GetStatsResponse:
        return drive(self._connection, self._stats())

    def close(self) -> None:
        """Lets go of the connection and of idle shared memory. A later call connects again."""
        self._close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def connect(address: str | None = None, **settings: Any) -> Client:
    """A client of the daemon at "host:port" or "unix:path"; OPMUX_ADDRESS by default.

    The settings are `memory_socket`, `name`, `retry_for` and those of `Client.options`.
    """
    return Client(address, **settings)
