"""Where the daemon is, and the gRPC channel to it."""

import codecs
import dataclasses
import functools
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import grpc

from opmux import errors
from opmux._graph.trace import Callee
from opmux._transport import fork, wire
from opmux._transport.catalog import Catalog
from opmux._transport.resends import Resends
from opmux.v1 import opmux_pb2 as pb

SERVICE = "/opmux.v1.DispatchService/"

_CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", -1),  # The daemon's --max_message decides.
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
]
_BALANCING = (
    "grpc.service_config",
    '{"loadBalancingConfig": [{"round_robin": {}}], "healthCheckConfig": {"serviceName": ""}}',
)


def _variable(name: str, default: str = "") -> Any:
    return dataclasses.field(default_factory=lambda: os.environ.get(name) or default)


@dataclasses.dataclass(frozen=True)
class Settings:
    address: str = _variable("OPMUX_ADDRESS", "127.0.0.1:7470")
    memory_socket: str = _variable("OPMUX_MEMORY_SOCKET")
    name: str = _variable("OPMUX_CLIENT_NAME")
    token_file: str = _variable("OPMUX_TOKEN_FILE")
    tls_ca: str = _variable("OPMUX_TLS_CA")
    client_cert: str = _variable("OPMUX_CLIENT_CERT")
    client_key: str = _variable("OPMUX_CLIENT_KEY")
    balance: bool = dataclasses.field(
        default_factory=lambda: os.environ.get("OPMUX_BALANCE", "").lower() in ("1", "true", "yes")
    )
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


def _read(path: str, needed: str = "") -> bytes | None:
    try:
        content = Path(path).read_bytes().removeprefix(codecs.BOM_UTF8) if path else None
    except OSError as error:
        raise errors.InvalidArgument(f"cannot read {path}: {error.strerror}") from None
    if content is not None and needed.encode() not in content:
        raise errors.InvalidArgument(f"{path} is not PEM with a {needed}")
    return content


def _credentials_for(settings: Settings) -> grpc.ChannelCredentials | None:
    files = settings.tls_ca, settings.client_cert, settings.client_key
    if settings.address.startswith("unix:") or not any(files):
        return None
    if not settings.tls_ca or bool(settings.client_cert) != bool(settings.client_key):
        raise errors.InvalidArgument("a client certificate needs its key, and the daemon's CA")
    return grpc.ssl_channel_credentials(
        _read(settings.tls_ca, "CERTIFICATE"),
        _read(settings.client_key, "PRIVATE KEY"),
        _read(settings.client_cert, "CERTIFICATE"),
    )


def _metadata_for(settings: Settings) -> Iterator[tuple[str, str]]:
    program = Path(sys.argv[0] if sys.argv else "").name[:24] or "python"
    name = settings.name or f"{program}[{os.getpid()}]@{os.uname().nodename}"
    yield "opmux-client", re.sub(r"[^ -~]", "?", name)
    if (content := _read(settings.token_file)) is not None:
        token = content.decode(errors="replace").strip()
        if not re.fullmatch(r"[!-~]+", token):
            raise errors.InvalidArgument(f"{settings.token_file} must hold one word of ASCII")
        yield "authorization", f"Bearer {token}"


def _says_nothing_ran(error: Any) -> bool:
    trailers = error.trailing_metadata() or ()
    found = [value for key, value in trailers if key == "grpc-status-details-bin"]
    details = pb.StatusDetails.FromString(found[0]).details if found else ()
    return any(each.TypeName() == pb.NothingRan.DESCRIPTOR.full_name for each in details)


class Channel:
    """Its methods take and give bytes."""

    def __init__(self, settings: Settings, library: Any) -> None:
        """`library` is grpc or grpc.aio."""
        fork.start_grpc()
        options = [*_CHANNEL_OPTIONS, *([_BALANCING] if settings.balance else [])]
        if credentials := _credentials_for(settings):
            self.grpc = library.secure_channel(settings.address, credentials, options)
        else:
            self.grpc = library.insecure_channel(settings.address, options)
        self.metadata = tuple(_metadata_for(settings))
        self._methods: dict[str, Any] = {}

    def method(self, name: str) -> Any:
        if name not in self._methods:
            self._methods[name] = self.grpc.unary_unary(SERVICE + name)
        return self._methods[name]


class Connection:
    """What the views of one client share. Thread-safe; it pickles without its channels."""

    def __init__(self, settings: Settings, catalog: Catalog | None = None) -> None:
        self.settings = settings
        path = "" if settings.balance else os.fspath(settings.memory_socket)
        self.socket = path.removeprefix("unix:")
        self.sent: set[str] = set()  # Definitions that the daemon probably has.
        self._resends: dict[str, Resends] = {}  # By the name of a definition.
        self.catalog = catalog or Catalog()
        self.channels: dict[Any, Channel] = {}  # By event loop; None for blocking calls.

    def __reduce__(self) -> tuple[Any, ...]:
        return Connection, (self.settings, self.catalog)

    def channel(self, loop: Any = None) -> Channel:
        fork.check()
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

    def definitions(self, callees: set[Callee], again: bool) -> list[bytes]:
        """Fields of a request: the definitions that were never sent, or with `again` all."""
        wanted = []
        for callee in callees:
            if again and self.settings.balance:
                self._resends.setdefault(callee.name, Resends()).start()
            resend = again or callee.name in self._resends and self._resends[callee.name].take()
            if resend or callee.name not in self.sent:
                wanted.append(callee.definition)
            if resend and self.settings.balance:  # RegisterOp reaches only one of the replicas.
                wanted += [own.inline for own in self.catalog.own(callee.name)]
        number = pb.ExecuteBatchRequest.DEFINITIONS_FIELD_NUMBER
        return [wire.field(number, each) for each in wanted if each]

    def versions(self, named: list[Callee]) -> dict[Callee, str]:
        """What to ask for. Replicas may differ in their versions, so those get no lower bound."""
        if not named or self.settings.balance:
            return {each: each.version or "" for each in named}
        return {each: self.catalog.request(each.name, each.version or "") for each in named}

    def mark_sent(self, callees: set[Callee]) -> None:
        if len(self.sent) > 8192:
            self.sent, self._resends = set(), {}
        self.sent.update([each.name for each in callees])

    def translate(self, error: Any) -> errors.Error:
        code, message = error.code().value[0], error.details() or ""
        nothing_ran = _says_nothing_ran(error)
        if error.code() is grpc.StatusCode.UNAVAILABLE and not nothing_ran:
            nothing_ran = "failed to connect" in message  # gRPC tells that only in words.
            message = f"cannot reach opmuxd at {self.settings.address}: {message}"
            if "Socket closed" in message:
                message += "; it may have stopped, want TLS or another certificate, or be at "
                message += "--max_connections"
            elif self.settings.client_key and re.search("handshaker|empty address list", message):
                message += "; the client key must be that of its certificate, and have no password"
        return errors.from_status(code, message, nothing_ran)
