"""Nests of lists, tuples and dicts, taken apart into a hashable outline and put together again."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

# (container type, keys, outlines of the items), or (None, None, what stands for a leaf).
Outline = tuple[Any, Any, Any]


def outline_of(tree: Any, leaf: Callable[[Any], Hashable]) -> Outline:
    kind = type(tree)
    if isinstance(tree, (list, tuple)):
        if kind is not list and not hasattr(kind, "_fields"):
            kind = list if isinstance(tree, list) else tuple
        return kind, None, tuple([outline_of(item, leaf) for item in tree])
    if kind is dict or (hasattr(kind, "keys") and isinstance(tree, Mapping)):
        return dict, tuple(tree), tuple([outline_of(item, leaf) for item in tree.values()])
    return None, None, leaf(tree)


def rebuild(outline: Outline, leaf: Callable[[Any], Any]) -> Any:
    kind, keys, items = outline
    if kind is None:
        return leaf(items)
    built = [rebuild(item, leaf) for item in items]
    if kind is dict:
        return dict(zip(keys, built, strict=True))
    return kind(built) if kind in (list, tuple) else kind(*built)


def containers(tree: Any) -> Iterator[Any]:
    if isinstance(tree, (list, tuple, dict)):
        yield tree
        for item in tree.values() if isinstance(tree, dict) else tree:
            yield from containers(item)


def pair_leaves(outline: Outline, tree: Any, visit: Callable[[Any, Any], None]) -> bool:
    """Visits each leaf of the outline with the tree's item there. False if they differ in form."""
    kind, keys, items = outline
    if kind is None:
        visit(items, tree)
        return True
    if kind is dict:
        if not isinstance(tree, Mapping) or set(tree) != set(keys):
            return False
        tree = [tree[key] for key in keys]
    if not isinstance(tree, (list, tuple)) or len(tree) != len(items):
        return False
    return all(pair_leaves(item, part, visit) for item, part in zip(items, tree, strict=True))
