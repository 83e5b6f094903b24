"""The Python side of the section on local calls. It takes the arguments of local_bench.cc.

With a gRPC echo server's address as a further argument, a caller also has ways over gRPC.
"""

import os
import select
import socket
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import opmux


def echo(path: str, forks: bool) -> None:
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(path)
    listener.listen(4096)
    print("ready", flush=True)
    while forks:
        with listener.accept()[0] as connection:
            if os.fork() == 0:
                while data := connection.recv(4096):
                    connection.sendall(data)
                os._exit(0)
    poller, connections = select.epoll(), {}
    poller.register(listener, select.EPOLLIN)
    while True:
        for ready, _ in poller.poll():
            if ready == listener.fileno():
                connection = listener.accept()[0]
                connections[connection.fileno()] = connection
                poller.register(connection, select.EPOLLIN)
            elif data := connections[ready].recv(4096):
                connections[ready].sendall(data)
            else:
                connections.pop(ready).close()


def echo_call(path: str, data: bytes) -> Callable[[], Any]:
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(path)

    def call() -> bytes:
        connection.sendall(data)
        return connection.recv(4096)

    return call


def answer_calls(address: str, forking: str, epoll: str, grpc_echo: str = "") -> None:
    mux, x = opmux.connect(address), np.arange(256, dtype=np.float32)
    ways: dict[str, Callable[[], Any]] = {"run": lambda: mux.run("add", x, x)}
    ways["prepared"] = mux.prepare("add", x, x)
    ways |= {"echo": echo_call(forking, data := x.tobytes()), "epoll": echo_call(epoll, data)}
    if grpc_echo:
        import grpc

        remote = opmux.connect(address, memory_socket="")
        channel = grpc.insecure_channel(grpc_echo, [("grpc.enable_http_proxy", 0)])
        bare: Any = channel.unary_unary("/opmux.v1.DispatchService/ExecuteBatch")
        ways |= {"grpc": lambda: remote.run("add", x, x), "grpcio": lambda: bare(data)}
    for line in sys.stdin:
        way, seconds, pause = line.split()
        call, rest, times = ways[way], float(pause), list[float]()
        now = time.perf_counter()
        end = now + float(seconds)
        while not times or now < end:
            if rest:
                time.sleep(rest)
            start = time.perf_counter()
            result = call()
            times.append((now := time.perf_counter()) - start)
        assert result == data if isinstance(result, bytes) else (result == 2 * x).all()
        np.array(times).tofile("times")
        print(len(times), flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "call":
        answer_calls(*sys.argv[2:])
    else:
        echo(sys.argv[2], sys.argv[1] == "echo")
