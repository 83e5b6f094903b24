"""This process's shared memory: arrays are cut from a few regions, and go back when dropped."""

import bisect
import collections
import math
import os
import threading
from typing import NamedTuple

import numpy as np

from opmux._dtypes import STORAGE, Shape
from opmux._region import Region
from opmux._tensors import Array

_ALIGNMENT = 64
_SMALLEST_REGION = 4 << 20
_LARGEST_COMMON_REGION = 64 << 20
_MOST_IDLE_BYTES = 512 << 20


class Place(NamedTuple):
    region: Region
    offset: int
    size: int


class _Space:
    """A region's free stretches, in order. The first that fits is taken."""

    def __init__(self, size: int) -> None:
        self.region = Region(size)
        self.free = [(0, size)]
        self.blocks = 0

    def take(self, size: int) -> int | None:
        for i, (start, end) in enumerate(self.free):
            if end - start >= size:
                self.free[i : i + 1] = [(start + size, end)] if end - start > size else []
                self.blocks += 1
                return start
        return None

    def give_back(self, start: int, end: int) -> None:
        first = last = bisect.bisect(self.free, (start, end))
        if first > 0 and self.free[first - 1][1] == start:
            first -= 1
            start = self.free[first][0]
        if last < len(self.free) and self.free[last][0] == end:
            end = self.free[last][1]
            last += 1
        self.free[first:last] = [(start, end)]


class _Block:
    """The base of an array and of all its views."""

    def __init__(self, arena: "Arena", space: _Space, start: int, end: int) -> None:
        self.__array_interface__: dict[str, object] = {}
        self._arena = arena
        self._record = space, start, end, arena.forks

    def __del__(self) -> None:
        self._arena.free(self._record)


class Arena:
    """Thread-safe."""

    def __init__(self) -> None:
        self.forks = 0
        # The collector can free a block while its own thread holds the lock, so frees queue here.
        self._freed: collections.deque[tuple[_Space, int, int, int]] = collections.deque()
        self._index: tuple[list[int], list[Region]] = [], []  # Replaced, never changed.
        self._lock = threading.Lock()  # Guards the spaces.
        self._spaces: list[_Space] = []

    def empty(self, shape: Shape, dtype: str) -> tuple[Array, Place]:
        size = math.prod(shape) * STORAGE[dtype].itemsize
        room = max(-(-size // _ALIGNMENT), 1) * _ALIGNMENT
        with self._lock:
            self._collect()
            space, start = self._take(room)
            block = _Block(self, space, start, start + room)
        data = space.region.address + start, False
        typestr = STORAGE[dtype].str
        block.__array_interface__ = {"version": 3, "data": data, "shape": shape, "typestr": typestr}
        return np.asarray(block), Place(space.region, start, size)

    def locate(self, array: Array) -> Place | None:
        """Where it lies, if the daemon can use it there."""
        starts, regions = self._index
        if not starts or array.base is None:
            return None
        address = array.__array_interface__["data"][0]
        region = regions[bisect.bisect(starts, address) - 1]
        offset, flags = address - region.address, array.flags
        if 0 <= offset < region.size and flags.c_contiguous and flags.aligned:
            return Place(region, offset, array.nbytes) if array.dtype.isnative else None
        return None

    def free(self, record: tuple[_Space, int, int, int]) -> None:
        self._freed.append(record)
        if self._lock.acquire(blocking=False):
            try:
                self._collect()
            finally:
                self._lock.release()

    def trim(self) -> None:
        with self._lock:
            self._collect()
            self._drop_idle(0)

    def _take(self, size: int) -> tuple[_Space, int]:
        for space in self._spaces:
            if (start := space.take(size)) is not None:
                return space, start
        total = sum(space.region.size for space in self._spaces)
        space = _Space(max(size, min(max(total, _SMALLEST_REGION), _LARGEST_COMMON_REGION)))
        self._publish([*self._spaces, space])
        return space, space.take(size) or 0

    def _collect(self) -> None:
        while self._freed:
            space, start, end, forks = self._freed.popleft()
            space.blocks -= 1
            if forks == self.forks:
                space.give_back(start, end)
            if space.blocks == 0:
                self._drop_idle(_MOST_IDLE_BYTES)

    def _drop_idle(self, allowance: int) -> None:
        kept = []
        for space in self._spaces:
            if space.blocks == 0:
                if space.free != [(0, space.region.size)] or space.region.size > allowance:
                    continue
                allowance -= space.region.size
            kept.append(space)
        if len(kept) < len(self._spaces):
            self._publish(kept)

    def _publish(self, spaces: list[_Space]) -> None:
        self._spaces = spaces
        regions = sorted((space.region for space in spaces), key=lambda region: region.address)
        self._index = [region.address for region in regions], regions

    def before_fork(self) -> None:
        """Both processes will see what is allocated now, so neither may use that memory again."""
        self.forks += 1

    def after_fork_in_child(self) -> None:
        self._lock = threading.Lock()
        for space in self._spaces:
            space.free = []  # It is the parent's.
            space.region.forget_attachments()
        self.trim()


ARENA = Arena()
os.register_at_fork(before=ARENA.before_fork, after_in_child=ARENA.after_fork_in_child)
