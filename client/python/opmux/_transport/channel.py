"""What a way to the daemon offers. Its methods take and give bytes, and raise opmux's errors."""

from collections.abc import Iterator
from typing import Protocol


class Replies(Protocol):
    def __iter__(self) -> Iterator[bytes]: ...

    def __next__(self) -> bytes: ...

    def cancel(self) -> None:
        """From any thread."""


class Channel(Protocol):
    """Thread-safe. Calls in flight keep it open."""

    def call(self, method: str, request: bytes, timeout: float | None) -> bytes: ...

    async def call_async(self, method: str, request: bytes, timeout: float | None) -> bytes: ...

    def stream(self, method: str, requests: Iterator[bytes], timeout: float | None) -> Replies:
        """A thread of the channel's reads the requests."""

    def watch(self) -> Replies:
        """Gives one reply while the daemon is serving, and ends when the daemon does."""
