"""Shows on standard error how far the benchmark has come."""

import sys
import threading
import time

ERASE_LINE = "\r\x1b[K"


class Progress:
    """A terminal gets one line that keeps up with the clock, and a log a line for each section."""

    def __init__(self, total: int) -> None:
        self._total, self._number, self._section = total, 0, ""
        self._start = time.monotonic()
        self._live = sys.stderr.isatty()
        self._lock = threading.Lock()
        self._done = threading.Event()
        self._clock = threading.Thread(target=self._tick)

    def __enter__(self) -> "Progress":
        self._clock.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._clock.join()
        self._erase()
        if self._total:
            print(f"bench: ended after {self._elapsed()}", file=sys.stderr)

    def begin(self, section: str) -> None:
        self._number, self._section = self._number + 1, section
        self._show()

    def print(self, line: str) -> None:
        """To standard output, which may be the same terminal."""
        with self._lock:
            self._erase()
            print(line, file=sys.__stdout__, flush=True)

    def _elapsed(self) -> str:
        minutes, seconds = divmod(int(time.monotonic() - self._start), 60)
        return f"{minutes}:{seconds:02}"

    def _erase(self) -> None:
        if self._live:
            print(ERASE_LINE, end="", file=sys.stderr, flush=True)

    def _show(self) -> None:
        status = f"bench: {self._section}, {self._number} of {self._total}, {self._elapsed()}"
        with self._lock:
            self._erase()
            print(status, end="" if self._live else "\n", file=sys.stderr, flush=True)

    def _tick(self) -> None:
        while not self._done.wait(1 if self._live else 60):
            self._show()
