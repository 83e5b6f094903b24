"""One sealed memfd, and its attachments to daemons."""

import fcntl
import mmap
import os
import socket
import threading
import weakref
from typing import Any

import numpy as np

from opmux.errors import ResourceExhausted, Unavailable


class Attachment:
    """A daemon has the region, under `id`, for as long as the connection is open."""

    def __init__(self, file: int, path: str, timeout: float) -> None:
        self._connection = socket.socket(socket.AF_UNIX)
        weakref.finalize(self, self._connection.close)
        self._connection.settimeout(timeout)
        try:
            self._connection.connect(path)
            socket.send_fds(self._connection, [b"\0"], [file], socket.MSG_NOSIGNAL)
            with self._connection.makefile(errors="replace") as reader:
                word, _, rest = reader.readline(4096).strip().partition(" ")
        except OSError as error:
            raise Unavailable(f"cannot reach the memory socket {path}: {error}") from None
        if word == "error":
            raise ResourceExhausted(f"the daemon refused the shared memory: {rest}")
        if word != "ok" or not rest.isdigit():
            raise Unavailable(f"{path} did not answer as opmuxd's memory socket does")
        self._connection.settimeout(None)
        self.id = int(rest)
        self.users = 0  # Calls that name it. Guarded by the region's lock.

    def alive(self) -> bool:
        try:
            self._connection.recv(1, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return True
        except OSError:
            pass
        return False

    def wait_for_release(self) -> None:
        """Returns when the daemon can no longer write through it."""
        try:
            self._connection.shutdown(socket.SHUT_WR)
            self._connection.recv(1)
        except OSError:
            pass

    def close(self) -> None:
        self._connection.close()


class Region:
    """Thread-safe."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._file = os.memfd_create("opmux", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
        weakref.finalize(self, os.close, self._file).atexit = False
        try:
            # Allocated here, so that this process is charged for the pages and the daemon is not.
            os.posix_fallocate(self._file, 0, size)
            fcntl.fcntl(self._file, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
            self._mapping = mmap.mmap(self._file, size)
        except (OSError, OverflowError) as error:
            raise ResourceExhausted(f"cannot make {size} bytes of shared memory: {error}") from None
        self.address: int = np.frombuffer(self._mapping, np.uint8).ctypes.data
        self._attachments: dict[str, Attachment] = {}
        self.forget_attachments()

    def forget_attachments(self) -> None:
        """In a forked child, whose connections are the parent's."""
        for attachment in self._attachments.values():
            attachment.close()
        self._changed = threading.Condition(threading.Lock())  # Guards the rest.
        self._attachments = {}
        self._unsettled = 0

    def enter(self, path: str) -> Attachment | None:
        """Never waits. None if `attach` is needed first; otherwise `leave` must follow."""
        with self._changed:
            attachment = self._attachments.get(path)
            if attachment is None or self._unsettled or not attachment.alive():
                return None
            attachment.users += 1
            return attachment

    def leave(self, attachment: Attachment) -> None:
        with self._changed:
            attachment.users -= 1
            self._changed.notify_all()

    def attach(self, path: str, timeout: float) -> None:
        if not self.settle(timeout):
            raise Unavailable("the daemon has not let go of the memory of an abandoned call")
        attachment = Attachment(self._file, path, timeout)
        with self._changed:
            known = self._attachments.get(path)
            if known is None or not known.alive():
                self._attachments[path] = attachment

    def abandon(self, path: str, attachment: Attachment, buffers: Any, visible: bool) -> None:
        """After a call that may still write. `buffers` are not freed until it cannot.

        With `visible`, it writes memory that the user holds, and later calls wait for its end too.
        """
        with self._changed:
            if self._attachments.get(path) is attachment:
                del self._attachments[path]
            self._unsettled += visible
        arguments = attachment, buffers, visible
        threading.Thread(target=self._see_off, args=arguments, daemon=True).start()

    def _see_off(self, attachment: Attachment, _buffers: Any, visible: bool) -> None:
        with self._changed:
            self._changed.wait_for(lambda: attachment.users == 0)
        attachment.wait_for_release()
        with self._changed:
            self._unsettled -= visible
            self._changed.notify_all()

    def settle(self, timeout: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: self._unsettled == 0, timeout)
