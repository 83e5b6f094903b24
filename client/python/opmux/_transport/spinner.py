"""Polls briefly before a thread goes to sleep on a socket, as proto/spinner.h does in C++."""

import os
import select
from time import perf_counter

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

    def __init__(self, descriptor: int) -> None:
        poller = select.poll()
        poller.register(descriptor, select.POLLIN)
        self._ready = poller.poll
        self._next_look, self._has_core = 0.0, False
        self._skips = 0  # Waits that go straight to sleep.
        self._penalty = 0  # How many those are, after the next time that it finds nothing.

    def spin(self) -> None:
        if self._skips:
            self._skips -= 1
            return
        now = perf_counter()
        if now >= self._next_look:
            self._has_core = _has_a_core_to_spare()
            self._next_look = now + 0.005
        if not self._has_core:
            return
        ready, end = self._ready, now + _LONGEST
        while not ready(0):
            if perf_counter() > end:
                self._skips, self._penalty = self._penalty, min(2 * self._penalty + 1, _MOST_SKIPS)
                return
        self._penalty >>= 1
