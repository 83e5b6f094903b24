"""Finds a daemon's Unix socket, and connects to it."""

import contextlib
import io
import ipaddress
import os
import socket
import stat
import struct

from opmux._core import forks
from opmux.errors import FailedPrecondition

_CREDENTIALS = struct.Struct("iII")


class _File(io.FileIO):
    """It can only be named, and not read."""

    __del__ = io.FileIO.close

    def __init__(self, path: str) -> None:
        super().__init__(path, opener=lambda name, _: os.open(name, os.O_PATH))


class LocalSocket(socket.socket):
    """A forked child closes its copy, or the daemon would not notice its parent's death."""

    __del__ = socket.socket.__base__.close  # type: ignore[union-attr]

    def __init__(self, path: str) -> None:
        """For connecting to that path."""
        self._path, self._file = path, _File(path)
        super().__init__(socket.AF_UNIX)

    def close(self) -> None:
        super().close()
        self._file.close()

    def after_fork(self) -> None:
        self._file.close()
        if (descriptor := self.detach()) >= 0:
            os.close(descriptor)

    def lasting_path(self) -> str:
        """Leads to the same daemon even after its socket's file has been removed or replaced."""
        with contextlib.suppress(ValueError):  # It has been closed.
            if os.path.exists(lasting := f"/proc/self/fd/{self._file.fileno()}"):
                return lasting
        return self._path

    def hang_up(self, how: int = socket.SHUT_RDWR) -> None:
        """Unlike close, it is safe while another thread uses the socket."""
        with contextlib.suppress(OSError):
            self.shutdown(how)

    def read_line(self) -> str:
        line = b""
        while not line.endswith(b"\n") and len(line) < 4096 and (more := self.recv(4096)):
            line += more
        return line.decode(errors="replace").strip()


def _default_folder() -> str:
    return f"/tmp/opmux-{os.geteuid()}"


def _is_private(folder: str) -> bool:
    found = os.lstat(folder)
    return (
        stat.S_ISDIR(found.st_mode) and not found.st_mode & 0o077 and found.st_uid == os.geteuid()
    )


def private_folder() -> str:
    """Makes the folder of the default sockets, if it is missing."""
    folder = _default_folder()
    try:
        os.makedirs(folder, 0o700, exist_ok=True)
    except OSError as error:
        raise FailedPrecondition(f"cannot make {folder}: {error.strerror}") from None
    if not _is_private(folder):
        raise FailedPrecondition(f"{folder} is not a folder that only this user can open")
    return folder


def _namespace(kind: str) -> str:
    try:
        return str(os.stat(f"/proc/self/ns/{kind}").st_ino)
    except OSError:
        return ""


def network() -> str:
    """Names this network namespace, or is empty. Each container has its own loopback."""
    return _namespace("net")


def processes() -> str:
    """Likewise for the namespace of process ids."""
    return _namespace("pid")


def default_path(address: str) -> str:
    """Where this user's daemon at that address has its socket; "" unless it is a loopback one."""
    host, _, port = address.rpartition(":")
    try:
        number = ipaddress.ip_address("127.0.0.1" if host == "localhost" else host.strip("[]"))
        name = f"{number}:{int(port)}" if number.version == 4 else f"[{number}]:{int(port)}"
    except ValueError:
        return ""
    return f"{_default_folder()}/{network()}-{name}" if number.is_loopback and network() else ""


def connect(path: str, timeout: float | None) -> LocalSocket:
    """Raises OSError, also if a default socket could be another user's."""
    with forks.OPENING:
        connection = LocalSocket(path)
        forks.track(connection)
    connection.settimeout(timeout)
    connection.connect(path)
    if os.path.dirname(path) == _default_folder():
        peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        if not _is_private(_default_folder()) or _CREDENTIALS.unpack(peer)[1] != os.geteuid():
            raise PermissionError("it is not this user's alone")
    return connection


def listens(path: str) -> bool:
    """It never waits."""
    try:
        connect(path, 0).close()
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return True
