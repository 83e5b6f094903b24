"""Refuses NumPy code beside torch tensors where Dynamo's imitation of NumPy is not exact.

Dynamo runs arrays as tensors, and keeps some of PyTorch's promotion: to it, `i64 / 60` is f32. So
each step on arrays is repeated with NumPy itself on arrays of ones, and the types are compared.
"""

import operator
import warnings
from typing import Any

import numpy as np
import torch
from torch.fx import Node
from torch.fx.node import map_arg

from opmux._core.dtypes import Type, name_of, numpy_dtype
from opmux._torch.lowering import hint, type_of
from opmux.errors import Error, TraceError


def _example(node: Node) -> Any:
    """What a direct call would have there, but for the elements."""
    fake = node.meta["example_value"]
    if not torch.is_tensor(fake):
        return hint(fake)
    dtype, shape = type_of(fake)
    argument = node.meta.get("grapharg")
    if argument is not None and not argument.is_tensor:  # A Python number.
        return 1.0 if fake.is_floating_point() else 1
    return np.broadcast_to(np.ones((), numpy_dtype(dtype)), shape)


def _is_operator(node: Node) -> bool:
    return getattr(operator, getattr(node.target, "__name__", ""), None) is node.target


def _in_numpy(node: Node) -> Any:
    """The step's result in NumPy, or None if that cannot be had."""
    target: Any = node.target
    name = target.__name__.removeprefix("wrapped_")
    try:
        args, kwargs = map_arg((node.args, node.kwargs), _example)
        if hasattr(target, "method"):
            action, args = getattr(args[0], name), args[1:]
        else:
            action = target if _is_operator(node) else getattr(target, "op", None)
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return (action or getattr(np, name))(*args, **kwargs)
    except (Error, AttributeError, IndexError, KeyError, TypeError, ValueError):
        return None


def _refusal(name: str, direct: Any, captured: Any) -> TraceError:
    return TraceError(
        f"{name} has a step on arrays or NumPy numbers that gives {direct} in a direct call, and "
        f"would give {captured} here; convert one of them first, with astype or torch.from_numpy"
    )


def _check_numpy_step(name: str, node: Node) -> None:
    method = getattr(node.target, "method", None)
    positional = not node.kwargs and len(node.args) <= 2
    if positional and (method in ("std", "var") or method in ("max", "min") and node.args[1:]):
        numpy, other = (
            ("ddof=0", "correction=1") if method in ("std", "var") else ("axis=1", "dim=1")
        )
        raise TraceError(
            f"{method} means one thing to NumPy and another to PyTorch; write {method}({numpy}) "
            f"for NumPy's result, or pass a tensor and write {method}({other}) for PyTorch's"
        )
    fake, result = node.meta.get("example_value"), _in_numpy(node)
    if torch.is_tensor(fake) and isinstance(result, (np.ndarray, np.generic)):
        captured = type_of(fake)
        if (result.dtype, result.shape) != (numpy_dtype(captured.dtype), captured.shape):
            raise _refusal(name, Type(result.dtype.name, result.shape), captured)


def check_promotion(name: str, tensor: torch.Tensor, other: torch.Tensor) -> None:
    """Of an operator between a tensor and what is an array or a number in a direct call."""
    if other.ndim == 0:
        direct = name_of(torch.result_type(tensor, 1.0 if other.is_floating_point() else 1))
    else:
        direct = name_of(np.result_type(*[numpy_dtype(name_of(x.dtype)) for x in (tensor, other)]))
    if direct != (captured := name_of(torch.result_type(tensor, other))):
        raise _refusal(name, direct, captured)


def check(name: str, module: torch.fx.GraphModule) -> None:
    foreign: set[Node] = set()  # Tensors only in the graph, and else arrays or numbers.
    for node in module.graph.nodes:
        operands = sorted(node.all_input_nodes, key=foreign.__contains__)
        if node.op == "placeholder":
            if node.meta["grapharg"].pass_arg_as_tensor:
                foreign.add(node)
        elif getattr(node.target, "__name__", "").startswith("wrapped_"):
            foreign.add(node)
            _check_numpy_step(name, node)
        elif _is_operator(node) and operands and operands[-1] in foreign:
            fakes = [each.meta.get("example_value") for each in (*operands, node)]
            if operands[0] in foreign:
                foreign.add(node)
            elif len(fakes) == 3 and all(map(torch.is_tensor, fakes)):
                keeps = node.target is operator.getitem or fakes[2] is fakes[0]
                if not keeps and fakes[2].dtype is not torch.bool:
                    check_promotion(name, fakes[0], fakes[1])
