"""The client for asyncio. Its methods are those of opmux.Client, awaited."""

from collections.abc import Iterable
from typing import Any

from opmux import errors
from opmux._base import BaseClient, Explanation, Model, Op
from opmux._prepared import Preparation
from opmux._shortcut import key_of
from opmux._transport.steps import drive_async
from opmux.v1 import opmux_pb2 as pb

__all__ = ["Client", "Prepared", "connect"]


class Prepared:
    def __init__(self, client: BaseClient, preparation: Preparation) -> None:
        self._client, self._preparation = client, preparation

    async def __call__(self, **changes: Any) -> Any:
        steps = self._client._finish(self._preparation.start(changes))
        return await drive_async(self._client._connection, steps)


class Client(BaseClient):
    """Cancelling a task cancels its call."""

    _BLOCKING = False

    async def run(self, op: Op, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        connection, options = self._connection, self._options
        key = key_of(op, options.wire, args, kwargs) if out is None else None
        if (shortcut := connection.shortcuts.get(key)) and (parts := shortcut.parts(args)):
            try:
                reply = await connection.call_async(
                    "ExecutePrepared", b"".join(parts[1:]), options.timeout
                )
            except errors.Unavailable:
                reply = b""
            if reply and (result := shortcut.replay.result(reply)) is not NotImplemented:
                return result
        return await drive_async(connection, self._run(op, args, kwargs, out, key))

    async def map(
        self,
        op: Op,
        /,
        *columns: Iterable[Any],
        out: Iterable[Any] | None = None,
        return_exceptions: bool = False,
        **kwargs: Any,
    ) -> list[Any]:
        steps = self._map(op, columns, kwargs, out, return_exceptions)
        return await drive_async(self._connection, steps)

    async def prepare(self, op: Op, /, *args: Any, out: Any = None, **kwargs: Any) -> Prepared:
        steps = self._prepare(op, args, kwargs, out)
        return Prepared(self, await drive_async(self._connection, steps))

    async def explain(self, op: Op, /, *args: Any, out: Any = None, **kwargs: Any) -> Explanation:
        return await drive_async(self._connection, self._explain(op, args, kwargs, out))

    async def register(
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
        about = {"name": name, "version": version, "doc": doc, "deprecation": deprecation}
        return await drive_async(self._connection, self._register(op, args, kwargs, **about))

    async def update(self, name: str, weights: Any, /) -> str:
        return await drive_async(self._connection, self._update(name, weights))

    async def unregister(self, name: str, version: str = "1.0.0") -> None:
        await drive_async(self._connection, self._unregister(name, version))

    async def ops(self, name: str = "") -> list[pb.OpInfo]:
        return await drive_async(self._connection, self._ops(name))

    async def stats(self) -> pb.GetStatsResponse:
        return await drive_async(self._connection, self._stats())

    async def close(self) -> None:
        self._close()

    async def __aenter__(self) -> "Client":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def connect(address: str | None = None, **settings: Any) -> Client:
    return Client(address, **settings)
