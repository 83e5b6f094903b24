"""opmux's side of the remote section. Its argument is "grpc" or "local"."""

import asyncio
import sys
from concurrent.futures import Future
from typing import Any

import numpy as np
from daemon import Daemon
from side import IN_FLIGHT, XS, YS, Ways, answer_commands, in_flight, separate
from small_adds import add_all

import opmux
import opmux.aio


def inline(address: str, socket: str) -> dict[str, Ways]:
    mux, loop = opmux.connect(address, memory_socket=socket), asyncio.new_event_loop()
    aio, stream = opmux.aio.connect(address, memory_socket=socket), mux.stream()
    xs, ys = separate(XS), separate(YS)

    async def awaited() -> list[Any]:
        sums: list[Any] = [None] * len(xs)
        pairs = enumerate(zip(xs, ys, strict=True))

        async def caller() -> None:
            for i, (x, y) in pairs:
                sums[i] = await aio.run("add", x, y)

        await asyncio.gather(*(caller() for _ in range(IN_FLIGHT)))
        return sums

    def submit(x: Any, y: Any) -> Future[Any]:
        return mux.submit("add", x, y)

    return {
        "one": {
            "run": lambda: mux.run("add", xs[0], ys[0]),
            "on a stream": lambda: stream.run("add", xs[0], ys[0]),
            "prepared": mux.prepare("add", xs[0], ys[0]),
        },
        "in_flight": {
            "submit": lambda: in_flight(submit, Future.result, xs, ys),
            "opmux.aio": lambda: loop.run_until_complete(awaited()),
        },
        "separate": {
            "run": lambda: mux.run(add_all, xs, ys),
            "prepared": mux.prepare(add_all, xs, ys),
        },
        "packed": {"run": lambda: list(mux.run("add", np.stack(xs), np.stack(ys)))},
        "stacked": {"run": lambda: mux.run("add", XS, YS)},
    }


def shared(daemon: Daemon) -> dict[str, Ways]:
    mux = daemon.connect()
    xs, ys = ([mux.share(row) for row in matrix] for matrix in (XS, YS))
    sums = [mux.share(np.zeros_like(x)) for x in xs]
    whole = mux.prepare("add", mux.share(XS), mux.share(YS), out=mux.share(np.zeros_like(XS)))
    return {
        "separate": {"prepared": mux.prepare(add_all, xs, ys, out=sums)},
        "stacked": {"prepared, stacked": whole},
    }


if __name__ == "__main__":
    with Daemon() as daemon:
        local = sys.argv[1] == "local"
        works = inline(daemon.address, daemon.socket if local else "")
        if local:
            works = {each: works[each] for each in ("one", "in_flight")} | shared(daemon)
        answer_commands("opmux", works)
