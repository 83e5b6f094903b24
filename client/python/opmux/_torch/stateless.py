"""Refuses a module whose call depends on the call before. torch.export would forget that state."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from opmux._torch.observer import Observer
from opmux.errors import TraceError


def _attributes(module: torch.nn.Module) -> dict[str, Any]:
    return {
        f"{path}.{key}".lstrip("."): value
        for path, each in module.named_modules()
        for key, value in vars(each).items()
        if key not in ("_parameters", "_buffers", "_modules")
    }


def _changed_numbers(before: dict[str, Any], after: dict[str, Any]) -> list[str]:
    numbers = ((name, each) for name, each in after.items() if type(each) in (bool, int, float))
    return [name for name, each in numbers if repr(before.get(name)) != repr(each)]


def call_checked(module: torch.nn.Module, call: Callable[[], Any], observer: Observer) -> Any:
    """It leaves the module's attributes as they were."""
    saved = [(vars(each), vars(each).copy()) for each in module.modules()]
    try:
        return _call_twice(module, call, observer)
    finally:
        for attributes, before in saved:
            attributes.clear()
            attributes.update(before)


def _call_twice(module: torch.nn.Module, call: Callable[[], Any], observer: Observer) -> Any:
    """A second call tells state from a cache, and from a record that it never reads."""
    before, result, after = _attributes(module), call(), _attributes(module)
    kept = {
        id(leaf): name
        for name, each in after.items()
        for leaf in tree_leaves(each)
        if id(leaf) in observer.from_inputs
    }
    if kept or _changed_numbers(before, after):
        observer.read.clear()
        call()
        state = [kept[each] for each in kept.keys() & observer.read]
        if state := state or _changed_numbers(after, _attributes(module)):
            raise TraceError(
                f"{type(module).__name__} keeps state in {min(state)} from one call to the next; "
                "pass that in as an input, and return its new value"
            )
    return result
