"""Has a daemon run chosen calls together, by holding them in its window until a flush."""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import opmux
from opmux.v1 import opmux_pb2 as pb

PATIENT = "--batch_adaptive=false", "--batch_window=1m"


def flush(mux: opmux.Client) -> None:
    request = pb.ExecuteBatchRequest(flush=True)
    request.inputs.add(name="x", dtype=pb.DTYPE_F32, floats=[1])
    request.ops.add(op="neg", inputs=["x"], outputs=["y"])
    mux._connection.call("ExecuteBatch", request.SerializeToString(), None)


def queued(mux: opmux.Client) -> int:
    return sum(each.queued for each in mux.stats().devices)


def wait_until_held(mux: opmux.Client, futures: list[Future[Any]], others: int = 0) -> None:
    """Until each call has ended or waits. One that waits to be planned is gone a moment later."""
    for _ in range(2):
        time.sleep(0.004)
        while queued(mux) < others + sum(not each.done() for each in futures):
            time.sleep(0.001)


def together(mux: opmux.Client, calls: Iterable[Callable[[], Any]]) -> list[Any]:
    """Each call's result or its error. The daemon has the flags PATIENT."""
    with ThreadPoolExecutor(64) as pool:
        futures = [pool.submit(each) for each in calls]
        while not all(each.done() for each in futures):
            wait_until_held(mux, futures)
            flush(mux)
    return [each.exception() or each.result() for each in futures]
