"""Where the daemon is, and the gRPC channel to it."""

import dataclasses
import functools
import os
import re
import sys
from pathlib import Path
from typing import Any

import grpc

from opmux import _fork, errors
from opmux._trace import Callee
from opmux.v1 import opmux_pb2 as pb

SERVICE = "/opmux.v1.DispatchService/"

_CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", -1),  # The daemon's --max_message decides.
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
]


def _variable(name: str, default: str = "") -> Any:
    return dataclasses.field(default_factory=lambda: os.environ.get(name) or default)


@dataclasses.dataclass(frozen=True)
class Settings:
    address: str = _variable("OPMUX_ADDRESS", "127.0.0.1:7470")
    memory_socket: str = _variable("OPMUX_MEMORY_SOCKET")
    name: str = _variable("OPMUX_CLIENT_NAME")
    retry_for: float = 10


@dataclasses.dataclass(frozen=True)
class Options:
    timeout: float | None = None
    priority: int = 0
    device: str = ""
    fast: bool = False

    @functools.cached_property
    def wire(self) -> bytes:
        accuracy = pb.ACCURACY_FAST if self.fast else pb.ACCURACY_UNSPECIFIED
        request = pb.ExecuteBatchRequest(
            priority=self.priority, device=self.device, accuracy=accuracy
        )
        return request.SerializeToString()


class Channel:
    """Its methods take and give bytes."""

    def __init__(self, settings: Settings, library: Any) -> None:
        """`library` is grpc or grpc.aio."""
        _fork.start_grpc()
        self.grpc = library.insecure_channel(settings.address, _CHANNEL_OPTIONS)
        name = settings.name or Path(sys.argv[0] if sys.argv else "").name or "python"
        self.metadata = (("opmux-client", re.sub(r"[^ -~]", "?", name)),)
        self._methods: dict[str, Any] = {}

    def method(self, name: str) -> Any:
        if name not in self._methods:
            self._methods[name] = self.grpc.unary_unary(SERVICE + name)
        return self._methods[name]


class Connection:
    """What the views of one client share. Thread-safe; it pickles as its settings."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.socket = os.fspath(settings.memory_socket).removeprefix("unix:")
        self.sent: set[str] = set()  # Definitions that the daemon probably has.
        self.registered: dict[tuple[str, str], bytes] = {}  # RegisterOp requests, in their order.
        self.outputs: dict[str, int] = {}  # How many each named op has.
        self.channels: dict[Any, Channel] = {}  # By event loop; None for blocking calls.

    def __reduce__(self) -> tuple[Any, ...]:
        return Connection, (self.settings,)

    def channel(self, loop: Any = None) -> Channel:
        _fork.check()
        channel = self.channels.get(loop)
        if channel is None:
            channel = Channel(self.settings, grpc if loop is None else grpc.aio)
            known = self.channels.items()
            self.channels = {key: each for key, each in known if not (key and key.is_closed())}
            self.channels[loop] = channel
        return channel

    def reconnect(self) -> None:
        """Calls in flight keep the old channel."""
        self.channels = {}

    def unsent(self, callees: set[Callee]) -> list[bytes]:
        return [each.definition for each in callees if each.name not in self.sent]

    def mark_sent(self, callees: set[Callee]) -> None:
        if len(self.sent) > 8192:
            self.sent = set()
        self.sent.update([each.name for each in callees])

    def translate(self, error: Any) -> errors.Error:
        code, message = error.code().value[0], error.details() or ""
        if error.code() is grpc.StatusCode.UNAVAILABLE and "nothing ran" not in message:
            message = f"cannot reach opmuxd at {self.settings.address}: {message}"
        return errors.from_status(code, message)
