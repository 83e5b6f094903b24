"""Lets objects put themselves right in a forked child, which has only the thread that forked."""

import contextlib
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, Protocol


class Heir(Protocol):
    def after_fork(self) -> None:
        """Runs in the child."""


# A set's own method removes each, since Python code in a finalizer could swallow a Ctrl-C.
_heirs: set[weakref.ref[Heir]] = set()
_locks: list[tuple[Any, Callable[[], Any]]] = []


def track(heir: Heir) -> None:
    _heirs.add(weakref.ref(heir, _heirs.discard))


def hold_off(lock: Any, then: Callable[[], Any] = lambda: None) -> None:
    """A fork waits for that RLock, so that the child sees nothing half done under it.

    Of two such locks, the one given later is taken first. `then` runs once it is held.
    """
    _locks.insert(0, (lock, then))


def _take_locks() -> None:
    IMPORTING.acquire()  # An import may add to the others.
    for lock, then in _locks:
        lock.acquire()
        then()


def _release_locks() -> None:
    for lock in [*(each for each, _ in _locks), IMPORTING]:
        with contextlib.suppress(RuntimeError):  # Ctrl-C has kept it from being taken.
            lock.release()


def _enter_child() -> None:
    _release_locks()
    for each in list(_heirs):
        if (heir := each()) is not None:
            heir.after_fork()


OPENING = threading.RLock()
"""Held from opening a descriptor until it is tracked."""

IMPORTING = threading.RLock()
"""Held for a late import, whose own lock a child would wait for in vain."""

hold_off(OPENING)
os.register_at_fork(before=_take_locks, after_in_parent=_release_locks, after_in_child=_enter_child)
