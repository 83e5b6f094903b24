"""Polls briefly before a thread goes to sleep on a socket, as proto/spinner.h does in C++."""

import os
import select
from time import perf_counter

from opmux._core.local_socket import LocalSocket
from opmux._transport import link as links
from opmux._transport.watchdog import INTERVAL

_INTERVAL_MILLISECONDS = 1000 * INTERVAL
_LONGEST = 50e-6
_MOST_SKIPS = 255


def _has_a_core_to_spare() -> bool:
    """Whether each runnable thread of the machine could have one of this process's cores."""
    try:
        with open("/proc/loadavg", "rb", 0) as file:
            runnable = int(file.read(128).split()[3].partition(b"/")[0])
    except (OSError, ValueError, IndexError):
        return False
    return len(os.sched_getaffinity(0)) >= max(runnable, 2)


class Spinner:
    """For one socket. It does not poll while cores are short, or while polling finds nothing."""

    def __init__(self, link: LocalSocket) -> None:
        self._link, poller = link, select.poll()
        poller.register(link, select.POLLIN)
        self._ready = poller.poll
        self._until_look = 0  # A look at the machine's load costs as much as a call.
        self._skips = 0  # Waits that go straight to sleep.
        self._penalty = 0  # How many those are, after the next time that it finds nothing.

    def wait(self, block: bool = True) -> None:
        """For something to read. A blocked recv would also wake each time that the peer reads."""
        if self._skips:
            self._skips -= 1
        elif self._spin():
            return
        if block and not self._ready(_INTERVAL_MILLISECONDS):
            links.wait(self._link, select.POLLIN, None)

    def _spin(self) -> bool:
        if not self._until_look:
            if not _has_a_core_to_spare():
                self._skips = _MOST_SKIPS
                return False
            self._until_look = _MOST_SKIPS
        self._until_look -= 1
        ready, end = self._ready, perf_counter() + _LONGEST
        while not ready(0):
            if perf_counter() > end:
                self._skips, self._penalty = self._penalty, min(2 * self._penalty + 1, _MOST_SKIPS)
                return False
        self._penalty >>= 1
        return True
