"""Each way to run a function, as `way(mux, function, *args, **kwargs)`."""

import asyncio
from collections.abc import Callable
from typing import Any

import opmux


def _awaited(mux: opmux.Client, *args: Any, **kwargs: Any) -> Any:
    async def main() -> Any:
        settings = mux._connection.settings
        client = opmux.aio.connect(settings.address, memory_socket=settings.memory_socket)
        return await client.run(*args, **kwargs)

    return asyncio.run(main())


def _streamed(mux: opmux.Client, *args: Any, **kwargs: Any) -> Any:
    with mux.stream() as stream:
        return stream.run(*args, **kwargs)


WAYS: dict[str, Callable[..., Any]] = {
    "run": lambda mux, *args, **kwargs: mux.run(*args, **kwargs),
    "map": lambda mux, function, *args, **kwargs: mux.map(function, *zip(args), **kwargs)[0],
    "submit": lambda mux, *args, **kwargs: mux.submit(*args, **kwargs).result(),
    "prepare": lambda mux, *args, **kwargs: mux.prepare(*args, **kwargs)(),
    "stream": _streamed,
    "asyncio": _awaited,
}
