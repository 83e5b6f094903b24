"""Keeps regions attached to a daemon while a call may use them."""

from collections.abc import Iterable
from typing import Any

from opmux._memory.region import Attachment, Region


class Lease:
    """Ctrl-C may interrupt any step, so each can be repeated."""

    __slots__ = "held", "path"

    def __init__(self, path: str) -> None:
        self.path = path
        self.held: dict[Region, Attachment] = {}

    def enter(self, region: Region, probe: bool) -> bool:
        """As Region.enter."""
        return region.enter(self.path, self.held, self, probe)

    def abandon(self, regions: Iterable[Region], buffers: Any, visible: bool) -> None:
        """As Region.abandon, for those of the regions that it holds."""
        for region in self.held.keys() & regions:
            region.abandon(self.path, self.held[region], buffers, visible)

    def release(self) -> None:
        for attachment in self.held.values():
            attachment.users.discard(self)
