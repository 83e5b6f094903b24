"""Tells a daemon that is at work on a long call from one that is frozen.

While a client waits on the local socket, this knocks there now and then. A live daemon answers at
once.
"""

import socket

from opmux._core import local_socket

INTERVAL = 2
_MOST_MISSES = 4


class Frozen(ConnectionError):
    def __str__(self) -> str:
        return "it does not answer, and may be frozen"


class Watchdog:
    """It counts looks and not time, since this process may have been stopped itself."""

    def __init__(self, link: local_socket.LocalSocket) -> None:
        self._link = link
        self._knock: local_socket.LocalSocket | None = None
        self._misses = 0

    def look(self) -> None:
        """To be called after each interval of waiting. It raises Frozen, and never blocks."""
        try:
            if self._knock is not None:
                self._knock.recv(1)
                self._knock = None
            self._knock = local_socket.connect(self._link.lasting_path(), 0)
            self._knock.send(b"?", socket.MSG_NOSIGNAL)
            self._misses = 0
        except BlockingIOError:  # It has not answered, or is not even accepting.
            self._misses += 1
        except OSError:  # That tells nothing, and if the daemon has ended, the link will say so.
            self._knock, self._misses = None, 0
        if self._misses >= _MOST_MISSES:
            raise Frozen
