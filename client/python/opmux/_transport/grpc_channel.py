"""Calls over gRPC. It is imported only by a client that needs it."""

import asyncio
import re
import threading
import traceback
from collections.abc import Iterator
from typing import Any

import grpc

from opmux import errors
from opmux._transport import grpc_forks
from opmux._transport.link import timed_out, unavailable
from opmux._transport.settings import Settings, read_file
from opmux.v1 import opmux_pb2 as pb

_SERVICE = "/opmux.v1.DispatchService/"
_OPTIONS = [
    ("grpc.max_receive_message_length", -1),  # The daemon's --max_message decides.
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # A frozen daemon answers neither a ping nor a new connection, while a busy one does both.
    # Old versions of gRPC also miss a reset that comes with data, until they next write. So pings
    # must be frequent enough for an op's owner to be back while new callers still wait for it.
    ("grpc.keepalive_time_ms", 1000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.min_reconnect_backoff_ms", 10_000),  # It is the time to connect.
]
_BALANCING = (
    "grpc.service_config",
    '{"loadBalancingConfig": [{"round_robin": {}}], "healthCheckConfig": {"serviceName": ""}}',
)
# gRPC ends no call while its request is stuck in a full socket, not even at its deadline.
_FITS_SOCKET = 64 << 10
_LOCKING = threading.Condition.__enter__.__code__, threading.Condition.__exit__.__code__
_REENTRANT = type(threading.RLock())


def _pem(path: str, needed: str) -> bytes | None:
    content = read_file(path) if path else None
    if content is not None and needed.encode() not in content:
        raise errors.InvalidArgument(f"{path} is not PEM with a {needed}")
    return content


def _credentials_for(settings: Settings) -> grpc.ChannelCredentials:
    if not settings.tls_ca or bool(settings.client_cert) != bool(settings.client_key):
        raise errors.InvalidArgument("a client certificate needs its key, and the daemon's CA")
    return grpc.ssl_channel_credentials(
        _pem(settings.tls_ca, "CERTIFICATE"),
        _pem(settings.client_key, "PRIVATE KEY"),
        _pem(settings.client_cert, "CERTIFICATE"),
    )


def _translate(error: Any, settings: Settings) -> errors.Error:
    code, message = error.code().value[0], error.details() or ""
    found = [each for key, each in error.trailing_metadata() or () if key.endswith("details-bin")]
    details = pb.StatusDetails.FromString(found[0]).details if found else ()
    nothing_ran = any(each.TypeName() == pb.NothingRan.DESCRIPTOR.full_name for each in details)
    if error.code() is grpc.StatusCode.UNAVAILABLE and not nothing_ran:
        nothing_ran = "failed to connect" in message  # gRPC tells that only in words.
        message = f"cannot reach opmuxd at {settings.address}: {message}"
        if "Socket closed" in message:
            message += "; it may have stopped, or want TLS or another certificate"
        elif settings.client_key and re.search("handshaker|empty address list", message):
            message += "; the client key must be that of its certificate, and have no password"
    return errors.from_status(code, message, nothing_ran)


def _translate_uncancelled(error: Any, settings: Settings) -> errors.Error:
    """For a call that this side has not cancelled. gRPC cancels those that come as it stops."""
    if error.code() is grpc.StatusCode.CANCELLED:
        return unavailable(settings, "it has stopped", nothing_ran=False)
    return _translate(error, settings)


def _release_interrupted_lock(error: BaseException) -> None:
    """gRPC locks through threading.Condition, whose `with` is Python code.

    Ctrl-C in there leaves the lock held, and any other thread that uses the channel would hang.
    """
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_code in _LOCKING:
            lock = frame.f_locals["self"]._lock
            if isinstance(lock, _REENTRANT) and lock._is_owned():  # type: ignore[attr-defined]
                lock.release()


def _result(call: Any, timeout: float) -> bytes:
    try:
        reply: bytes = call.result(timeout)
    except grpc.FutureTimeoutError:
        raise timed_out() from None
    finally:
        call.cancel()
    return reply


class _Methods(dict[str, Any]):
    """The unary methods of one of gRPC's channels."""

    def __init__(self, settings: Settings, library: Any) -> None:
        """`library` is grpc or grpc.aio."""
        # That header is sent anyway, while one of our own would cost each call a few microseconds.
        agent = "grpc.primary_user_agent", f"opmux ({settings.caller()})"
        options = [*_OPTIONS, agent, *([_BALANCING] if settings.balance else [])]
        if settings.tls:
            self.grpc = library.secure_channel(
                settings.address, _credentials_for(settings), options
            )
        else:
            self.grpc = library.insecure_channel(settings.address, options)

    def __missing__(self, name: str) -> Any:
        return self.setdefault(name, self.grpc.unary_unary(_SERVICE + name))


class _Replies:
    def __init__(self, call: Any, channel: "GrpcChannel") -> None:
        self._call, self._channel = call, channel
        self._cancelled = False

    def cancel(self) -> None:
        self._cancelled = True
        self._call.cancel()

    def __iter__(self) -> Iterator[bytes]:
        return self

    def __next__(self) -> bytes:
        try:
            reply: bytes = next(self._call)
        except grpc.RpcError as error:
            translate = _translate if self._cancelled else _translate_uncancelled
            raise translate(error, self._channel.settings) from None
        except BaseException as error:
            _release_interrupted_lock(error)
            raise
        return reply


class GrpcChannel:
    def __init__(self, settings: Settings) -> None:
        grpc_forks.note_start()
        self.settings, token = settings, settings.token()
        self._metadata = (("authorization", f"Bearer {token}"),) if token else None
        self._by_loop: dict[Any, _Methods] = {}  # None is for blocking calls.

    def _open(self, loop: Any) -> _Methods:
        if (methods := self._by_loop.get(loop)) is None:
            methods = _Methods(self.settings, grpc if loop is None else grpc.aio)
            known = self._by_loop.items()
            self._by_loop = {key: each for key, each in known if not (key and key.is_closed())}
            self._by_loop[loop] = methods
        return methods

    def call(self, method: str, request: bytes, timeout: float | None) -> bytes:
        try:
            start = self._open(None)[method]
            if timeout is not None and len(request) > _FITS_SOCKET:
                return _result(start.future(request, timeout, self._metadata), timeout)
            reply: bytes = start(request, timeout, self._metadata)
        except grpc.RpcError as error:
            raise _translate_uncancelled(error, self.settings) from None
        except BaseException as error:
            _release_interrupted_lock(error)
            raise
        return reply

    async def call_async(self, method: str, request: bytes, timeout: float | None) -> bytes:
        methods = self._open(asyncio.get_running_loop())
        try:
            call = methods[method](request, timeout=timeout, metadata=self._metadata)
            if timeout is not None and len(request) > _FITS_SOCKET:
                call = asyncio.wait_for(call, timeout)
            reply: bytes = await call
        except asyncio.TimeoutError:
            raise timed_out() from None
        except grpc.RpcError as error:
            raise _translate_uncancelled(error, self.settings) from None
        return reply

    def stream(self, method: str, requests: Iterator[bytes], timeout: float | None) -> _Replies:
        start = self._open(None).grpc.stream_stream(_SERVICE + method)
        return _Replies(start(requests, timeout, self._metadata), self)

    def watch(self) -> _Replies:
        start = self._open(None).grpc.unary_stream("/grpc.health.v1.Health/Watch")
        return _Replies(start(b"", metadata=self._metadata, wait_for_ready=True), self)
