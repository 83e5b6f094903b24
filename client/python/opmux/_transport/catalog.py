"""What a client knows of registered ops: the ones it owns, and the versions that it has seen.

A daemon forgets registered ops when it restarts, and their owners send them again one by one. So
that a caller never gets an older version meanwhile, it asks for at least the highest it has seen.
"""

import time
from collections.abc import Iterable
from typing import Any, NamedTuple

Version = tuple[int, ...]


class Snapshot(NamedTuple):
    name: str
    version: str
    definition: bytes  # A serialised OpDefinition, with the weights.
    since: float  # When this client first registered it.


class Sighting(NamedTuple):
    version: Version
    when: float


def parse(text: str) -> Version:
    """The numbers of a version or of a request for one. The daemon refuses what is malformed."""
    return tuple(int(part) for part in text.lstrip(">=").split(".") if part.isdecimal())


def fits(version: Version, request: str) -> bool:
    wanted = parse(request)
    if request.startswith("="):
        return version == wanted
    return version >= wanted and (request[:1] in ("", ">") or version[:1] == wanted[:1])


class Catalog:
    """Thread-safe, since each change is one step. It pickles as its sightings."""

    def __init__(self, sightings: dict[str, dict[int, Sighting]] | None = None) -> None:
        self.snapshots: dict[tuple[str, str], Snapshot] = {}
        self.outputs: dict[str, int] = {}  # How many results each "name@request" has.
        self._sightings = sightings or {}  # By name, the highest of each major version.

    def __reduce__(self) -> tuple[Any, ...]:
        return Catalog, (dict(self._sightings),)

    def own(self, name: str) -> list[Snapshot]:
        return [each for each in list(self.snapshots.values()) if each.name == name]

    def saw(self, name: str, versions: Iterable[Version], replace: bool = False) -> None:
        """With `replace`, these are all that the daemon has."""
        known = {} if replace else dict(self._sightings.get(name, {}))
        for version in versions:
            if version[0] not in known or version >= known[version[0]].version:
                known[version[0]] = Sighting(version, time.time())
        self._sightings[name] = known

    def highest(self, name: str, request: str) -> Sighting | None:
        """The sighting that bounds the request, or that makes an exact version a known one."""
        known = self._sightings.get(name, {})
        wanted = parse(request)
        if request.startswith("="):
            found = known.get(wanted[0]) if wanted else None
            return found if found and found.version >= wanted else None
        return max((each for each in known.values() if fits(each.version, request)), default=None)

    def request(self, name: str, request: str) -> str:
        """The user's request, with the highest version seen as its lower bound."""
        if request.startswith("=") or (found := self.highest(name, request)) is None:
            return request
        return (">=" if request[:1] in ("", ">") else "") + ".".join(map(str, found.version))
