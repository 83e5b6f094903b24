"""One sealed memfd, and its attachments to daemons.

Ctrl-C may interrupt any line here. So each step can be repeated, and the only locks are plain ones
in `with`, which the interpreter itself releases; a Condition takes its lock in Python code.
"""

import mmap
import os
import socket
import threading
import time
import weakref
from typing import Any

import numpy as np

from opmux._core import local_socket
from opmux._memory import libc
from opmux.errors import Error, ResourceExhausted, from_status


def _unattached(why: str) -> Error:
    return from_status(14, why, nothing_ran=True)


class Attachment:
    """A daemon has the region, under `id`, for as long as the connection is open."""

    def __init__(self, file: int, path: str, timeout: float) -> None:
        try:
            self._connection = local_socket.connect(path, timeout)
            socket.send_fds(self._connection, [b"\0"], [file], socket.MSG_NOSIGNAL)
            word, _, rest = self._connection.read_line().partition(" ")
        except OSError as error:
            silent = isinstance(error, TimeoutError | BlockingIOError)
            why = "it does not answer, and may be frozen" if silent else error
            raise _unattached(f"cannot reach the memory socket {path}: {why}") from None
        if word == "error":
            raise ResourceExhausted(f"the daemon refused the shared memory: {rest}")
        if word != "ok" or not rest.isdigit():
            raise _unattached(f"{path} did not answer as opmuxd's memory socket does")
        self._connection.settimeout(None)
        self.id, self.close = int(rest), self._connection.close
        self.users: set[object] = set()  # The calls that name it.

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


class Region:
    """Thread-safe."""

    def __init__(self, size: int) -> None:
        self.size = size
        try:
            self._file = libc.create_memfd()
            self._close_file = weakref.finalize(self, os.close, self._file)
            self._close_file.atexit = False
            # Allocated here, so that this process is charged for the pages and the daemon is not.
            os.posix_fallocate(self._file, 0, size)
            libc.forbid_shrinking(self._file)
            self._mapping = mmap.mmap(self._file, size)
        except (OSError, OverflowError) as error:
            raise ResourceExhausted(f"cannot make {size} bytes of shared memory: {error}") from None
        self.bytes = np.frombuffer(self._mapping, np.uint8)
        self.address: int = self.bytes.ctypes.data
        self._attachments: dict[str, Attachment] = {}
        self.forget_attachments()

    def forget_attachments(self) -> None:
        """In a forked child, whose connections are the parent's."""
        for attachment in self._attachments.values():
            attachment.close()
        self._lock = threading.Lock()  # Guards the attachments.
        self._attachments = {}
        self._unsettled: list[threading.Thread] = []  # Each ends when an abandoned call has.

    def close(self) -> None:
        """When no array lies in it. A finalizer would do the same, but could swallow a Ctrl-C."""
        self.forget_attachments()
        self._close_file()

    def make_private(self, start: int, end: int) -> None:
        """From now on, what this process writes to these pages reaches no other."""
        libc.map_copy_on_write(self.address + start, end - start, self._file, start)

    def enter(self, path: str, held: dict["Region", Attachment], user: object, probe: bool) -> bool:
        """Never waits. Adds its attachment to `held`, or gives False if `attach` is needed.

        Only with `probe` does it ask whether that daemon is still there.
        """
        with self._lock:
            attachment = self._attachments.get(path)
            if attachment is None or not self._settled() or probe and not attachment.alive():
                return False
            held[self] = attachment
            attachment.users.add(user)
            return True

    def attach(self, path: str, timeout: float) -> None:
        if not self.settle(timeout):
            raise _unattached("the daemon has not let go of the memory of an abandoned call")
        attachment = Attachment(self._file, path, timeout)
        with self._lock:
            known = self._attachments.get(path)
            if known is None or not known.alive():
                self._attachments[path] = attachment

    def abandon(self, path: str, attachment: Attachment, buffers: Any, visible: bool) -> None:
        """After a call that may still write. `buffers` are not freed until it cannot.

        With `visible`, it writes memory that the user holds, and later calls wait for its end too.
        """
        thread = threading.Thread(target=_see_off, args=(attachment, buffers), daemon=True)
        with self._lock:
            if self._attachments.get(path) is attachment:
                del self._attachments[path]
            thread.start()
            if visible:
                self._unsettled = [*filter(threading.Thread.is_alive, self._unsettled), thread]

    def settle(self, timeout: float) -> bool:
        end = time.monotonic() + timeout
        for thread in self._unsettled:
            thread.join(max(end - time.monotonic(), 0))
        return self._settled()

    def _settled(self) -> bool:
        return not self._unsettled or not any(map(threading.Thread.is_alive, self._unsettled))


def _see_off(attachment: Attachment, _buffers: Any) -> None:
    while attachment.users:  # Ending it sooner would fail the other calls that name it.
        time.sleep(0.002)
    attachment.wait_for_release()
    attachment.close()
