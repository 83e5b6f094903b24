"""One connection for calls on the local socket, and its framing; see docs/local-calls.md."""

# Or getaddrinfo imports these late, and a child that is forked meanwhile waits for their lock.
import encodings.idna
import encodings.punycode  # noqa: F401
import math
import os
import select
import socket
import struct
import time

from opmux import errors
from opmux._core import local_socket
from opmux._core.local_socket import LocalSocket
from opmux._transport.settings import Settings
from opmux._transport.watchdog import INTERVAL, Watchdog

_NAMES = """ExecuteBatch ExecutePrepared ExecuteStream RegisterOp LoadModel UnregisterOp ListOps
    GetStats ResetStats Health Cancel"""
METHODS = {name: number for number, name in enumerate(_NAMES.split(), 1)}
HEADER = struct.Struct("<IIII")
MOST_IN_FLIGHT = 256
_MOST_PLACES = 16
CHUNK = 64 << 10

NO_SIGNAL = int(socket.MSG_NOSIGNAL)
AT_ONCE = NO_SIGNAL | int(socket.MSG_DONTWAIT)


class NoLocalCalls(Exception):
    """The daemon is there, but only gRPC reaches it."""


def header(method: str, size: int, timeout: float | None, number: int = 0) -> bytes:
    if size >> 32:
        raise errors.ResourceExhausted("the request is above 4 GiB; use shared memory")
    milliseconds = 0 if timeout is None or timeout > 4e6 else max(math.ceil(timeout * 1e3), 1)
    return HEADER.pack(size, number, METHODS[method], milliseconds)


def error_of(code: int, flags: int, text: bytes) -> errors.Error:
    return errors.from_status(code, text.decode(errors="replace"), bool(flags & 1))


def unavailable(settings: Settings, why: object, nothing_ran: bool) -> errors.Error:
    return errors.from_status(14, f"cannot reach opmuxd at {settings.address}: {why}", nothing_ran)


def timed_out() -> errors.Error:
    return errors.DeadlineExceeded("Deadline Exceeded")


def deadline_of(timeout: float | None) -> float | None:
    return None if timeout is None or timeout > 4e6 else time.monotonic() + timeout


def _host_and_port(address: str) -> tuple[str, int] | None:
    """None for any other of gRPC's targets."""
    host, _, port = address.rpartition(":")
    if "/" in host or ":" in host and host[0] != "[" or host == "unix" or not port.isdecimal():
        return None
    return host.strip("[]"), int(port)


def _check_address(settings: Settings, timeout: float | None) -> None:
    """Raises Unavailable if nothing is at the address, so that an absent daemon starts no gRPC."""
    if (address := _host_and_port(settings.address)) is None or settings.tls:
        return  # Only gRPC knows where that is.
    try:
        with socket.create_connection(address, min(timeout or 1, 1)) as probe:
            probe.settimeout(0.1)
            if not probe.recv(1):  # A daemon speaks first, once its local socket is up.
                raise ConnectionError("it may have stopped")
    except TimeoutError:
        pass
    except (OSError, OverflowError, UnicodeError) as error:
        raise unavailable(settings, error, nothing_ran=True) from None


def _places(settings: Settings, path: str) -> list[str]:
    """Where the address leads. The daemon at a socket that the user named must listen there."""
    if path == local_socket.default_path(settings.address):
        return []
    try:
        if settings.address.startswith("unix:"):
            file = os.stat(settings.address.removeprefix("unix:").removeprefix("//"))
            return [f"{file.st_dev},{file.st_ino}"]
        if (address := _host_and_port(settings.address)) is None:
            raise NoLocalCalls  # Only gRPC knows where that is.
        found = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)[:_MOST_PLACES]
    except (OSError, OverflowError, UnicodeError) as error:
        raise unavailable(settings, error, nothing_ran=True) from None
    return [f"{local_socket.network()},{each[4][0]},{address[1]}" for each in found]


def dial(settings: Settings, path: str, timeout: float | None) -> LocalSocket:
    """A connection that has been greeted, and that blocks."""
    words = ["opmux/1", settings.caller(), settings.token()]
    deadline = deadline_of(timeout)
    timeout = None if deadline is None else max(timeout or 0, 0.001)
    for last in (False, True):
        try:
            link = local_socket.connect(path, INTERVAL)
            break
        except BlockingIOError:
            raise unavailable(settings, "too many clients are connecting", True) from None
        except OSError:
            if last:
                raise NoLocalCalls from None
            _check_address(settings, timeout)
    greeting = "\t".join(words + _places(settings, path)) + "\n"
    try:
        link.sendall(greeting.encode(), NO_SIGNAL)
        wait(link, select.POLLIN, deadline)
        word, _, why = link.read_line().partition(" ")
    except errors.Error:
        raise
    except OSError as error:
        word, why = "", str(error)
    if word in ("", "busy"):
        raise unavailable(settings, why or "it has stopped", nothing_ran=True)
    if word != "ok":
        raise NoLocalCalls
    link.settimeout(None)
    return link


def wait(link: LocalSocket, event: int, deadline: float | None) -> None:
    """Until the link is ready. It raises Frozen if the daemon stops answering meanwhile."""
    poll, watchdog, end = select.poll(), Watchdog(link), deadline or math.inf
    poll.register(link, event)
    while not poll.poll(min(max(end - time.monotonic(), 0), INTERVAL) * 1e3):
        if time.monotonic() >= end:
            raise timed_out()
        watchdog.look()


def send(link: LocalSocket, first: bytes, body: bytes, deadline: float | None) -> None:
    for part in [first + body] if len(body) <= CHUNK else [first, body]:
        rest = memoryview(part)
        while rest:
            try:
                rest = rest[link.send(rest, AT_ONCE) :]
            except BlockingIOError:
                wait(link, select.POLLOUT, deadline)


def _read(link: LocalSocket, start: bytes, size: int, deadline: float | None) -> bytes:
    parts, missing = [start], size - len(start)
    while missing > 0:
        try:
            parts.append(link.recv(min(missing, 4 * CHUNK), AT_ONCE))
        except BlockingIOError:
            wait(link, select.POLLIN, deadline)
            continue
        if not parts[-1]:
            raise EOFError("it closed the connection")
        missing -= len(parts[-1])
    return b"".join(parts)


def receive(link: LocalSocket, deadline: float | None, start: bytes = b"") -> bytes | errors.Error:
    """One reply, of which `start` has been read. The link is still good if that is an error."""
    start = _read(link, start, HEADER.size, deadline)
    size, _, code, flags = HEADER.unpack_from(start)
    body = _read(link, start[HEADER.size :], size, deadline)
    return error_of(code, flags, body) if code else body
