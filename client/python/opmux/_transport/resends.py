"""Lets a balanced client teach every replica a definition or a handle.

When a replica lacks one, the call is repeated with it, but goes to the next replica in turn. With
two replicas the same one would miss for ever. So the following calls carry it too, for long enough
that each replica has its turn. Their number varies, so that no number of replicas stays in step.
"""

import secrets


class Resends:
    """Threads may share it, since a race changes only how often something is sent."""

    def __init__(self) -> None:
        self._left = 0

    def start(self) -> None:
        self._left = 8 + secrets.randbelow(16)

    def take(self) -> bool:
        """Whether this call should carry it."""
        if self._left <= 0:
            return False
        self._left -= 1
        return True
