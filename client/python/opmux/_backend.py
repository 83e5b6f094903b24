"""`torch.compile(model, backend="opmux")`, found through the package's entry point."""

import functools
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func

from opmux import errors
from opmux._client import Client
from opmux._core.arguments import Arguments
from opmux._graph.call import Output, TracedCall
from opmux._torch import repairs
from opmux._torch.aten import decompositions, keeping_whole
from opmux._torch.lowering import Program, hint
from opmux._torch.partition import Runner, partition, refusals
from opmux._transport.batch import Flight
from opmux._transport.steps import drive

_told: set[str] = set()


def _warn(reasons: Iterable[str]) -> None:
    """Once for a graph, and only of what this process has not been told."""
    if new := [each for each in dict.fromkeys(reasons) if each not in _told]:
        _told.update(new)
        listed = "".join(f"\n  {each}" for each in new)
        warnings.warn(f"Some of this model stays in PyTorch:{listed}", stacklevel=2)


@functools.lru_cache(16)
def _client(**settings: Any) -> Client:
    return Client(**settings)


def _memory_order(fake: torch.Tensor) -> list[int]:
    return sorted(range(fake.ndim), key=lambda dim: -hint(fake.stride(dim)))


def _runner(client: Client, module: torch.fx.GraphModule) -> Runner:
    program = Program("compiled", module)
    wanted = tuple(range(len(program.results)))
    outline = list, None, tuple([(None, None, Output(i)) for i in wanted])
    orders = [_memory_order(node.meta["val"]) for node in program.results]

    def in_daemon(operands: Sequence[Any]) -> Any:
        tensors = [each.detach() for each in operands if isinstance(each, torch.Tensor)]
        numbers = [each for each in operands if not isinstance(each, torch.Tensor)]
        arguments = Arguments(tensors, {})
        arguments.torch = True
        trace, values = program.trace(arguments.tensors, numbers, wanted)
        call = TracedCall(trace, arguments, arguments.tensors, values, outline)
        return drive(client._connection, client._finish(Flight(client._batch([call], True))))

    def run(*operands: Any) -> Sequence[Any]:
        try:
            results = in_daemon(operands)
        except (errors.InvalidArgument, errors.TraceError, errors.Unimplemented) as error:
            results = module.forward(*operands)  # A fault of the model's raises PyTorch's error.
            _warn([str(error)])
        return [_laid_out(*each) for each in zip(results, orders, strict=True)]

    return run


def _laid_out(tensor: torch.Tensor, order: list[int]) -> torch.Tensor:
    """With the strides that PyTorch would give it, on which later views depend."""
    if tensor.permute(order).is_contiguous():
        return tensor
    return torch.empty_permuted(tensor.shape, order, dtype=tensor.dtype).copy_(tensor)


def compile_graph(
    module: torch.fx.GraphModule,
    examples: Sequence[Any],
    options: dict[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """`options` are the settings of `opmux.connect`. A `mode` changes nothing."""
    repairs.guard_ordered_dicts()
    repairs.widen_scaled_updates(module)
    fakes = [
        node.meta.get("example_value") for node in module.graph.nodes if node.op != "placeholder"
    ]
    leaves = torch.utils._pytree.tree_leaves(fakes)
    if any(getattr(each, "grad_fn", None) is not None for each in leaves):
        _warn(["opmux computes no gradients; for inference, call it under torch.no_grad()"])
        return module.forward  # type: ignore[no-any-return]
    runner = functools.partial(_runner, _client(**options or {}))

    def compile_aten(aten: torch.fx.GraphModule, _: Any) -> Any:
        refused = refusals(aten)
        _warn(why.partition("; ")[0] for why in refused.values())
        return make_boxed_func(partition(aten, refused, runner).forward)

    with keeping_whole():
        backend = aot_autograd(fw_compiler=compile_aten, decompositions=decompositions())
        return backend(module, examples)  # type: ignore[no-any-return]
