"""Nests of lists, tuples, dicts and dataclasses, taken apart into an outline and rebuilt."""

import collections
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

# (container type, keys, outlines of the items), or (None, None, what stands for a leaf).
Outline = tuple[Any, Any, Any]


def _parts(tree: Any) -> tuple[Any, Any, Any] | None:
    """The type to rebuild it as, its keys and its items. None for a leaf."""
    kind = type(tree)
    if kind is list or kind is tuple:
        return kind, None, tree
    if kind is dict or kind is collections.OrderedDict:
        return kind, tuple(tree), tree.values()
    if issubclass(kind, (list, tuple)):
        if hasattr(kind, "_fields") or hasattr(kind, "n_fields"):
            return kind, None, tree
        return list if issubclass(kind, list) else tuple, None, tree
    if hasattr(kind, "keys") and isinstance(tree, Mapping):
        return kind if dataclasses.is_dataclass(kind) else dict, tuple(tree), tree.values()
    if hasattr(kind, "__dataclass_fields__"):
        slots = [] if hasattr(tree, "__dict__") else dataclasses.fields(tree)
        fields = {each.name: getattr(tree, each.name) for each in slots} or vars(tree)
        return kind, tuple(fields), fields.values()
    return None


def outline_of(tree: Any, leaf: Callable[[Any], Any]) -> Outline:
    parts = _parts(tree)
    if parts is None:
        return None, None, leaf(tree)
    return parts[0], parts[1], tuple([outline_of(item, leaf) for item in parts[2]])


def rebuild(outline: Outline, leaf: Callable[[Any], Any]) -> Any:
    kind, keys, items = outline
    if kind is None:
        return leaf(items)
    built = [rebuild(item, leaf) for item in items]
    if keys is None:
        return kind(*built) if hasattr(kind, "_fields") else kind(built)
    named = dict(zip(keys, built, strict=True))
    if issubclass(kind, Mapping):
        make: Any = kind
        return make(**named) if dataclasses.is_dataclass(kind) else make(named)
    instance = object.__new__(kind)  # Its __post_init__ has run already.
    for name, item in named.items():
        object.__setattr__(instance, name, item)
    return instance


def replace_leaves(outline: Outline, change: Callable[[Any], Any]) -> Outline:
    kind, keys, items = outline
    if kind is None:
        return None, None, change(items)
    return kind, keys, tuple([replace_leaves(item, change) for item in items])


def map_leaves(tree: Any, change: Callable[[Any], Any]) -> Any:
    return rebuild(outline_of(tree, change), lambda leaf: leaf)


def containers(tree: Any) -> Iterator[tuple[Any, list[Any]]]:
    """Each container, with its keys and items as they are now."""
    if (parts := _parts(tree)) is not None:
        yield tree, [*(parts[1] or ()), *parts[2]]
        for item in parts[2]:
            yield from containers(item)


def pair_leaves(outline: Outline, tree: Any, visit: Callable[[Any, Any], None]) -> bool:
    """Visits each leaf of the outline with the tree's item there. False if they differ in form."""
    kind, keys, items = outline
    if kind is None:
        visit(items, tree)
        return True
    parts = _parts(tree)
    if parts is None or (keys is None) != (parts[1] is None) or len(parts[2]) != len(items):
        return False
    given = parts[2]
    if keys is not None:
        named = dict(zip(parts[1], given, strict=True))
        if named.keys() != set(keys):
            return False
        given = [named[key] for key in keys]
    return all(pair_leaves(item, part, visit) for item, part in zip(items, given, strict=True))
