"""Large requests that take long to arrive over gRPC."""

import concurrent.futures
import contextlib
import socket
import threading
import time

import numpy as np
import pytest
from daemon import SANITIZED, Daemon

import opmux


def pump(source, target, bytes_per_second):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 18):
            target.sendall(data)
            time.sleep(len(data) / bytes_per_second)
        target.shutdown(socket.SHUT_WR)


def slow_client(stack, daemon, bytes_per_second):
    """One with a connection of its own, through a relay."""
    listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    host, port = daemon.address.split(":")
    far = stack.enter_context(socket.create_connection((host, int(port))))

    def relay():
        with listener.accept()[0] as near:
            threading.Thread(target=pump, args=(far, near, bytes_per_second), daemon=True).start()
            pump(near, far, bytes_per_second)

    threading.Thread(target=relay, daemon=True).start()
    address = f"127.0.0.1:{listener.getsockname()[1]}"
    client = stack.enter_context(opmux.connect(address, memory_socket="", retry_for=0))
    client.run("neg", np.ones(1, np.float32))
    return client


@pytest.mark.skipif(SANITIZED, reason="the daemon watches resident memory, which ASan inflates")
def test_a_flood_ends_streams_that_send_but_no_idle_one_beside_them():
    large = np.ones(60 << 18, np.float32)
    with contextlib.ExitStack() as stack:
        daemon = stack.enter_context(Daemon("--memory_budget=256MiB"))
        owner = slow_client(stack, daemon, 20e6)
        idle = [owner.stream() for _ in range(2)]
        kept = [stream.keep(np.arange(3)) for stream in idle]
        sending = [slow_client(stack, daemon, 40e6).stream() for _ in range(8)] + [owner.stream()]
        with concurrent.futures.ThreadPoolExecutor(len(sending)) as pool:
            calls = [pool.submit(stream.run, "sum", large) for stream in sending]
        assert any("too many large requests" in str(call.exception()) for call in calls)
        assert [stream.run("sum", each) for stream, each in zip(idle, kept, strict=True)] == [3, 3]
