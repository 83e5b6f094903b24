"""A prepared call's handle, by which the daemon runs a batch again without being sent it."""

import os
from typing import Any, NamedTuple

from opmux._transport.resends import Resends
from opmux.v1 import opmux_pb2 as pb

_UNKNOWN = pb.ExecutePreparedResponse(unknown_handle=True).SerializeToString()


class Handle(NamedTuple):
    token: bytes
    bound_to: Any  # The ids of the batch's regions, and the versions that it asked for.

    def in_batch(self) -> bytes:
        """The field that asks the daemon to keep a batch under this handle."""
        return pb.ExecuteBatchRequest(prepare=self.token).SerializeToString()


class Handles:
    """Chooses between a batch and its handle. Threads may share it: a race costs only a resend."""

    def __init__(self) -> None:
        self.kept: Handle | None = None  # The last that a daemon said it has kept.
        self._resends = Resends()

    def usable(self, bound_to: Any) -> Handle | None:
        kept = self.kept
        return kept if kept and kept.bound_to == bound_to and not self._resends.take() else None

    def was_known(self, reply: bytes, balanced: bool) -> bool:
        if reply == _UNKNOWN and balanced:
            self._resends.start()
        return reply != _UNKNOWN

    def offer(self, bound_to: Any, balanced: bool) -> Handle:
        """The handle to send with the whole batch.

        A reply to a handle leaves out the types of the results in shared memory, and a new plan may
        change them, so each plan gets a new handle. A balanced client has no shared memory, and
        keeps one handle for all replicas.
        """
        return Handle(self.kept.token if self.kept and balanced else os.urandom(16), bound_to)
