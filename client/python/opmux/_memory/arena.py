"""This process's shared memory: arrays are cut from a few regions, and go back when dropped."""

import bisect
import collections
import math
import mmap
import operator
import os
import threading
import time
import weakref
from typing import NamedTuple

import numpy as np

from opmux._core import forks
from opmux._core.dtypes import STORAGE, Shape
from opmux._core.tensors import Array, Memory, address_of
from opmux._memory.gaps import Gaps
from opmux._memory.region import Region

_ALIGNMENT = 64
_SMALLEST_REGION = 4 << 20
_LARGEST_COMMON_REGION = 64 << 20
_MOST_IDLE_BYTES = 512 << 20
_IN_USE_SECONDS = 1  # A region that was used within this time is kept even beyond that.
_START = operator.attrgetter("start")


class Place(NamedTuple):
    region: Region
    offset: int
    size: int
    memory: Memory  # While this is held, no other array gets the place.


class _Block(weakref.ref[Memory]):
    """A stretch that is in use for as long as its array, or a view of that, lives."""

    space: "_Space | None" = None  # Set last.
    start: int
    end: int
    forks: int
    private: bool


class _Space:
    """A region, its blocks in order, and its free stretches."""

    def __init__(self, size: int) -> None:
        self.region = Region(size)
        self.blocks: list[_Block] = []
        self.gaps = Gaps()
        self.gaps.give_back(0, size)
        self.emptied = 0.0  # When its last block was found dropped.


class Arena:
    """Thread-safe. If Ctrl-C interrupts it, at worst a stretch is not used again."""

    def __init__(self) -> None:
        self.forks = 0
        # Dropping an array only appends here, in C. Python code in a finalizer could swallow a
        # Ctrl-C, or run while its own thread holds the lock.
        self._freed: collections.deque[_Block] = collections.deque()
        self._lock = threading.RLock()  # Guards the rest.
        self._spaces: list[_Space] = []  # The smallest first.
        self._index: tuple[list[int], list[_Space]] = [], []  # By address.
        self._sweeper: threading.Thread | None = None

    def empty(self, shape: Shape, dtype: str, private: bool = False) -> tuple[Array, Place]:
        """A `private` array behaves as one in ordinary memory would when the process forks."""
        size = math.prod(shape) * STORAGE[dtype].itemsize
        alignment = mmap.PAGESIZE if private else _ALIGNMENT
        room = max(-(-size // alignment), 1) * alignment
        with self._lock:
            self._collect()
            space, start = self._take(room, alignment)
            memory = Memory(space.region, space.region.address + start, dtype, shape)
            block = _Block(memory, self._freed.append)
            block.start, block.end = start, start + room
            block.forks, block.private = self.forks, private
            block.space = space
            bisect.insort(space.blocks, block, key=_START)
        return np.asarray(memory), Place(space.region, start, size, memory)

    def locate(self, array: Array, private_too: bool = False) -> Place | None:
        """Where it lies, if the daemon can use it there."""
        starts, spaces = self._index
        if not starts or array.base is None:
            return None
        address = address_of(array)
        space = spaces[bisect.bisect(starts, address) - 1]
        offset, flags = address - space.region.address, array.flags
        if not (0 <= offset < space.region.size and flags.c_contiguous and flags.aligned):
            return None
        with self._lock:
            at = bisect.bisect(space.blocks, offset, key=_START)
            block = space.blocks[at - 1] if at else None
        memory = None if block is None else block()
        if block is None or memory is None or not array.dtype.isnative:
            return None
        if block.private and not (private_too and block.forks == self.forks):
            return None
        return Place(space.region, offset, array.nbytes, memory)

    def trim(self) -> None:
        with self._lock:
            self._collect()
            self._drop_idle(0, math.inf)

    def _take(self, size: int, alignment: int) -> tuple[_Space, int]:
        for space in self._spaces:
            if (start := space.gaps.take(size, alignment)) is not None:
                return space, start
        self._drop_idle(_MOST_IDLE_BYTES, math.inf)
        total = self._total()
        space = _Space(max(size, min(max(total, _SMALLEST_REGION), _LARGEST_COMMON_REGION)))
        self._publish(sorted([*self._spaces, space], key=lambda each: each.region.size))
        if self._total() > _MOST_IDLE_BYTES and self._sweeper is None:
            sweeper = threading.Thread(target=self._sweep, name="opmux-memory", daemon=True)
            sweeper.start()
            self._sweeper = sweeper
        return space, space.gaps.take(size, alignment) or 0

    def _total(self) -> int:
        return sum(space.region.size for space in self._spaces)

    def _sweep(self) -> None:
        """Gives back what is dropped while no call is made, as long as that could be too much."""
        while True:
            time.sleep(0.1)
            with self._lock:
                self._collect()
                self._drop_idle(_MOST_IDLE_BYTES, time.monotonic() - _IN_USE_SECONDS)
                if self._total() <= _MOST_IDLE_BYTES:
                    self._sweeper = None
                    return

    def _collect(self) -> None:
        spoilt = False  # Whether a region is empty, but has stretches that cannot be used again.
        while self._freed:
            block = self._freed[0]
            space = block.space
            at = bisect.bisect(space.blocks, block.start, key=_START) - 1 if space else -1
            if space and at >= 0 and space.blocks[at] is block:
                del space.blocks[at]
                if block.forks == self.forks:
                    space.gaps.give_back(block.start, block.end)
                if not space.blocks:
                    space.emptied = time.monotonic()
                    spoilt |= not space.gaps.covers(space.region.size)
            self._freed.popleft()
        if spoilt:
            self._drop_idle(self._total(), math.inf)

    def _drop_idle(self, allowance: int, before: float) -> None:
        """The most recently used stay within the allowance, and so do all used since `before`."""
        dropped = []
        idle = [space for space in self._spaces if not space.blocks]
        for space in sorted(idle, key=lambda space: -space.emptied):
            wanted = space.region.size <= allowance or space.emptied >= before
            if wanted and space.gaps.covers(space.region.size):
                allowance -= space.region.size
            else:
                dropped.append(space)
        if dropped:
            self._publish([space for space in self._spaces if space not in dropped])
        for space in dropped:
            space.region.close()

    def _publish(self, spaces: list[_Space]) -> None:
        ordered = sorted(spaces, key=lambda space: space.region.address)
        index = [space.region.address for space in ordered], ordered
        self._spaces, self._index = spaces, index

    def before_fork(self) -> None:
        """Both processes will see what is allocated now, so neither may use that memory again."""
        with self._lock:
            self._collect()
            self.forks += 1
            self._privatise_new_blocks()

    def _privatise_new_blocks(self) -> None:
        for space in self._spaces:
            for block in space.blocks:
                if block.private and block.forks == self.forks - 1:
                    space.region.make_private(block.start, block.end)

    def after_fork_in_child(self) -> None:
        self._sweeper = None
        for space in self._spaces:
            space.gaps = Gaps()  # It is the parent's.
            space.region.forget_attachments()
        self.trim()


ARENA = Arena()
os.register_at_fork(after_in_child=ARENA.after_fork_in_child)
forks.hold_off(ARENA._lock, then=ARENA.before_fork)
