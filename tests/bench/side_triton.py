"""Triton Inference Server's side of the remote section."""

import contextlib
import functools
import os
import queue
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from harness import THREADS
from side import (
    COUNT,
    IN_FLIGHT,
    LENGTH,
    XS,
    YS,
    Elsewhere,
    answer_commands,
    free_port,
    separate,
)
from triton_server import add_model, serving
from tritonclient import grpc, http

# Name: the pairs in a request, the instances, and the settings of the scheduler.
MODELS = {
    "direct": (1, 1, ""),
    "batched": (1, 1, "dynamic_batching {}"),
    "parallel": (1, THREADS, "dynamic_batching {}"),
    "patient": (1, 1, "dynamic_batching { max_queue_delay_microseconds: 2000 }"),
    "lists": (COUNT, 1, ""),
}
BATCHING = {
    "batched": "dynamic batching",
    "parallel": f"dynamic batching on {THREADS} instances",
    "patient": "dynamic batching with a 2 ms delay",
}


def write_repository() -> None:
    for name, (pairs, instances, scheduler) in MODELS.items():
        lines = [f"max_batch_size: {COUNT}", scheduler]
        for kind, prefix in (("input", "x"), ("input", "y"), ("output", "sum")):
            lines += [
                f'{kind} {{ name: "{prefix}{i}" data_type: TYPE_FP32 dims: {LENGTH} }}'
                for i in range(pairs)
            ]
        add_model(name, "triton_model.py", instances, lines)


def inputs(protocol: Any, xs: Sequence[Any], ys: Sequence[Any]) -> list[Any]:
    tensors = []
    for prefix, arrays in (("x", xs), ("y", ys)):
        for i, array in enumerate(arrays):
            tensors.append(protocol.InferInput(f"{prefix}{i}", list(array.shape), "FP32"))
            tensors[-1].set_data_from_numpy(array)
    return tensors


def add(protocol: Any, client: Any, x: Any, y: Any) -> Any:
    return client.infer("direct", inputs(protocol, [x], [y])).as_numpy("sum0")


class Pipeline:
    """Sends a request for each pair, as gRPC calls or on one stream."""

    def __init__(self, address: str, streamed: bool) -> None:
        self._client = grpc.InferenceServerClient(address)
        self._replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
        if streamed:
            self._client.start_stream(self._receive)
            self._send = self._client.async_stream_infer
        else:
            self._send = functools.partial(self._client.async_infer, callback=self._receive)

    def close(self) -> None:
        self._client.close()

    def run(self, model: str, limit: int, xs: Sequence[Any], ys: Sequence[Any]) -> list[Any]:
        sums: list[Any] = [None] * len(xs)

        def collect() -> None:
            if isinstance(reply := self._replies.get(), Exception):
                raise reply
            sums[int(reply.get_response().id)] = reply.as_numpy("sum0")

        for i, (x, y) in enumerate(zip(xs, ys, strict=True)):
            if i >= limit:
                collect()
            self._send(model, inputs(grpc, [x], [y]), request_id=str(i))
        for _ in range(min(limit, len(xs))):
            collect()
        return sums

    def _receive(self, result: Any, error: Exception | None) -> None:
        self._replies.put(error or result)


def in_shared_memory(client: Any, model: str) -> Elsewhere:
    """One request, built once, whose tensors are in Triton's system shared memory."""
    pairs = MODELS[model][0]
    file = Path(f"/dev/shm/opmux-bench-{os.getpid()}-{model}")
    memory = np.memmap(file, np.float32, "w+", shape=(3, COUNT, LENGTH))
    try:
        client.register_system_shared_memory(model, f"/{file.name}", memory.nbytes)
    finally:
        file.unlink()
    memory[0], memory[1] = XS, YS
    shape, size = [COUNT // pairs, LENGTH], XS.nbytes // pairs
    tensors = [grpc.InferInput(f"{c}{i}", shape, "FP32") for c in "xy" for i in range(pairs)]
    sums = [grpc.InferRequestedOutput(f"sum{i}") for i in range(pairs)]
    for i, tensor in enumerate(tensors + sums):
        tensor.set_shared_memory(model, size, i * size)
    return Elsewhere(lambda: client.infer(model, tensors, outputs=sums), lambda: memory[2])


def main(stack: contextlib.ExitStack) -> None:
    grpc_port, http_port = free_port(), free_port()
    write_repository()
    stack.enter_context(serving(grpc_port, http_port))
    address = f"127.0.0.1:{grpc_port}"
    client = grpc.InferenceServerClient(address)
    calls, stream = Pipeline(address, streamed=False), Pipeline(address, streamed=True)
    stack.callback(stream.close)
    xs, ys = separate(XS[:, None]), separate(YS[:, None])
    adders = {
        "gRPC": functools.partial(add, grpc, client),
        "HTTP": functools.partial(add, http, http.InferenceServerClient(f"127.0.0.1:{http_port}")),
    }

    def pipelined(limit: int) -> dict[str, Callable[[], Any]]:
        return {
            f"{label} on a gRPC stream": functools.partial(stream.run, model, limit, xs, ys)
            for model, label in BATCHING.items()
        }

    def packed(adder: Callable[[Any, Any], Any]) -> list[Any]:
        return list(adder(np.concatenate(xs), np.concatenate(ys)))

    def lists() -> list[Any]:
        # The client's own as_numpy searches all outputs for each name.
        reply = client.infer("lists", inputs(grpc, xs, ys)).get_response()
        data = {
            t.name: raw for t, raw in zip(reply.outputs, reply.raw_output_contents, strict=True)
        }
        return [np.frombuffer(data[f"sum{i}"], np.float32) for i in range(COUNT)]

    answer_commands(
        f"Triton Inference Server {client.get_server_metadata().version} with its Python backend",
        {
            "one": {name: functools.partial(each, xs[0], ys[0]) for name, each in adders.items()}
            | {"a gRPC stream": functools.partial(stream.run, "direct", 1, xs[:1], ys[:1])},
            "in_flight": pipelined(IN_FLIGHT)
            | {"dynamic batching of gRPC calls": lambda: calls.run("batched", IN_FLIGHT, xs, ys)},
            "separate": {
                **pipelined(COUNT),
                "one request of 2,000 inputs": lists,
                "one request of 2,000 inputs in shared memory": in_shared_memory(client, "lists"),
            },
            "packed": {name: functools.partial(packed, each) for name, each in adders.items()},
            "stacked": {
                **{name: functools.partial(each, XS, YS) for name, each in adders.items()},
                "stacked in shared memory": in_shared_memory(client, "direct"),
            },
        },
    )


if __name__ == "__main__":
    with contextlib.ExitStack() as stack:
        main(stack)
