"""The free stretches of one region."""

import bisect


class Gaps:
    """It takes the smallest stretch that fits. Not thread-safe.

    Ctrl-C may interrupt any line. So a stretch is free only while `_ends` has it, and an entry of
    the other two counts only if that agrees. At worst a stretch is not used again.
    """

    def __init__(self) -> None:
        self._ends: dict[int, int] = {}  # By start.
        self._starts: dict[int, int] = {}  # By end.
        self._by_size: list[tuple[int, int]] = []  # With the start.

    def covers(self, size: int) -> bool:
        return self._ends.get(0) == size

    def take(self, size: int, alignment: int) -> int | None:
        # Where the smallest is badly aligned, it skips to those that fit wherever they start.
        for least in (size, size + alignment):
            at = bisect.bisect_left(self._by_size, (least, 0))
            while at < len(self._by_size):
                room, first = self._by_size[at]
                if self._ends.get(first) == first + room:
                    break
                del self._by_size[at]
            else:
                return None
            start = first + -first % alignment
            if start + size <= first + room:
                self._remove(first, first + room)
                self._add(first, start)
                self._add(start + size, first + room)
                return start
        return None

    def give_back(self, start: int, end: int) -> None:
        if (before := self._starts.get(start)) is not None and self._ends.get(before) == start:
            self._remove(before, start)
            start = before
        if (after := self._ends.get(end)) is not None:
            self._remove(end, after)
            end = after
        self._add(start, end)

    def _add(self, start: int, end: int) -> None:
        if start < end:
            bisect.insort(self._by_size, (end - start, start))
            self._starts[end] = start
            self._ends[start] = end

    def _remove(self, start: int, end: int) -> None:
        del self._ends[start]
        self._starts.pop(end, None)
        del self._by_size[bisect.bisect_left(self._by_size, (end - start, start))]
