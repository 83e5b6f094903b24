"""What a client knows of registered ops: the ones it owns, and the versions that it has seen.

A daemon forgets registered ops when it restarts, and their owners send them again one by one. So
that a caller never gets an older version meanwhile, it asks for at least the highest it has seen.
"""

import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from opmux._core.tensors import Tensor
from opmux._graph.graph import KEY_INPUT
from opmux._transport.package import Package

Version = tuple[int, ...]


class Snapshot(NamedTuple):
    name: str
    version: str  # The last that this client published.
    package: Package
    inline: bytes  # For replicas: a serialised OpDefinition, which has the weights instead.
    since: float  # When it was published.


class Patch(NamedTuple):
    """The weights that this client has published for a model that another has registered."""

    base: str  # The version that has all its other weights.
    version: str
    weights: Mapping[str, Tensor]
    since: float


class Outline(NamedTuple):
    """What a client must know of an op to call it."""

    outputs: int
    key_at: int | None  # The place of its random key among its inputs.

    @classmethod
    def of(cls, inputs: Sequence[str], outputs: int) -> "Outline":
        return cls(outputs, len(inputs) - 1 if inputs and inputs[-1] == KEY_INPUT else None)


class Sighting(NamedTuple):
    version: Version
    when: float


def parse(text: str) -> Version:
    """The numbers of a version or of a request for one. The daemon refuses what is malformed."""
    return tuple(int(part) for part in text.lstrip(">=").split(".") if part.isdecimal())


def is_at_or_after(version: str, base: str) -> bool:
    """Within one line of updates, which change only the last number."""
    later, earlier = parse(version), parse(base)
    return later[:2] == earlier[:2] and later >= earlier


def fits(version: Version, request: str) -> bool:
    wanted = parse(request)
    if request.startswith("="):
        return version == wanted
    return version >= wanted and (request[:1] in ("", ">") or version[:1] == wanted[:1])


class Catalog:
    """Thread-safe, since each change is one step. It pickles as its sightings."""

    def __init__(self, sightings: dict[str, dict[int, Sighting]] | None = None) -> None:
        self.snapshots: dict[tuple[str, str], Snapshot] = {}  # By name and first version.
        self.patches: dict[str, Patch] = {}  # By name.
        self.publishing = threading.Lock()  # Held while a snapshot is sent or replaced.
        self.outlines: dict[str, Outline] = {}  # Of each "name@request".
        self._sightings = sightings or {}  # By name, the highest of each major version.

    def __reduce__(self) -> tuple[Any, ...]:
        return Catalog, (dict(self._sightings),)

    def without_snapshots(self) -> "Catalog":
        return Catalog(dict(self._sightings))

    def own(self, name: str) -> list[Snapshot]:
        return [each for each in list(self.snapshots.values()) if each.name == name]

    def key_of(self, name: str, version: str) -> tuple[str, str] | None:
        """Of the snapshot that has, or has had, that version. With none, of the highest."""
        own = [(key, each) for key, each in list(self.snapshots.items()) if each.name == name]
        for key, each in sorted(own, key=lambda entry: parse(entry[1].version), reverse=True):
            if not version or parse(key[1]) <= parse(version) <= parse(each.version):
                return key
        return None

    def disown(self, name: str, version: str) -> Snapshot | None:
        """Waits for what is being sent, which would otherwise bring the op back."""
        with self.publishing:
            self.patches.pop(name, None)
            key = self.key_of(name, version)
            return self.snapshots.pop(key) if key else None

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
