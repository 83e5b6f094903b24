"""A prepared call's handle, by which the daemon runs a batch again without being sent it."""

import os
from typing import Any, NamedTuple

from opmux.v1 import opmux_pb2 as pb

UNKNOWN_HANDLE = pb.ExecutePreparedResponse(unknown_handle=True).SerializeToString()


class Handle(NamedTuple):
    token: bytes
    bound_to: Any  # The ids of the batch's regions, and the versions that it asked for.

    def in_batch(self) -> bytes:
        """The field that asks the daemon to keep a batch under this handle."""
        return pb.ExecuteBatchRequest(prepare=self.token).SerializeToString()


def renew(old: Handle | None, bound_to: Any, balanced: bool) -> Handle:
    """The handle to send with the whole batch.

    A reply to a handle leaves out the types of the results in shared memory, and a new plan may
    change them, so each plan gets a new handle. A balanced client has no shared memory, and keeps
    its handle so that all replicas come to know it.
    """
    return Handle(old.token if old and balanced else os.urandom(16), bound_to)
