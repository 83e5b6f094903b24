"""Lets objects put themselves right in a forked child, which has only the thread that forked."""

import contextlib
import os
import threading
import weakref
from typing import Any, Protocol


class Heir(Protocol):
    def after_fork(self) -> None:
        """Runs in the child."""


# A set's own method removes each, since Python code in a finalizer could swallow a Ctrl-C.
_heirs: set[weakref.ref[Heir]] = set()


def track(heir: Heir) -> None:
    _heirs.add(weakref.ref(heir, _heirs.discard))


def hold_off(lock: Any) -> None:
    """A fork waits for that RLock, so that the child sees nothing half done under it.

    Of two such locks, the one given later is taken first.
    """

    def release() -> None:
        with contextlib.suppress(RuntimeError):  # Ctrl-C has kept it from being taken.
            lock.release()

    os.register_at_fork(before=lock.acquire, after_in_parent=release, after_in_child=release)


def _enter_child() -> None:
    for each in list(_heirs):
        if (heir := each()) is not None:
            heir.after_fork()


OPENING = threading.RLock()
"""Held from opening a descriptor until it is tracked."""

hold_off(OPENING)
os.register_at_fork(after_in_child=_enter_child)
