"""Splits a graph of ATen's ops into stretches that opmux can run and steps that stay in PyTorch."""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Graph as FxGraph
from torch.fx import GraphModule, Node

from opmux._graph.graph import Graph
from opmux._graph.number import Number
from opmux._graph.symbol import Symbol, symbol_for
from opmux._torch.lowering import Lowering, hint, is_scalar, type_of
from opmux.errors import Error

Runner = Callable[..., Sequence[Any]]


def _stand_in(graph: Graph, fake: Any) -> Any:
    if isinstance(fake, torch.Tensor):
        return symbol_for(graph.add(type_of(fake)))
    if isinstance(fake, (list, tuple)):
        return [_stand_in(graph, each) for each in fake]
    value = hint(fake)
    return value and Number(graph.tape, graph.tape.record(operator.pos, [value], fix=False))


def refusals(module: GraphModule) -> dict[Node, str]:
    """The nodes that have no lowering, and why."""
    graph, refused = Graph((), (), Symbol), {}
    inputs = module.graph.find_nodes(op="placeholder")
    # Random numbers stay in PyTorch, so that they are those of the uncompiled code.
    lowering = Lowering(module, [None] * len(inputs), draws=False)
    lowering.values.clear()
    with graph.recording():
        for node in list(module.graph.nodes)[:-1]:
            if node.op != "placeholder":
                try:
                    lowering.add(node)
                    continue
                except Error as error:
                    refused[node] = str(error)
            try:
                lowering.values[node] = _stand_in(graph, node.meta.get("val"))
            except Error:
                continue  # Its users are refused in turn.
    return refused


def _floats(node: Node, refused: dict[Node, str]) -> bool:
    """Whether it costs nothing, so that each side can repeat it: a view, an item, or a number.

    Views then alias their bases, with the strides that PyTorch's later steps expect.
    """
    if node.op == "get_attr" or node.target is operator.getitem or is_scalar(node):
        return bool(node.op != "placeholder")
    return node not in refused and bool(getattr(node.target, "is_view", False))


class _Copier:
    """Copies nodes to a new graph, and floating ones as they are needed."""

    def __init__(self, floating: set[Node], outside: Callable[[Node], Node]) -> None:
        self.graph, self.copies = FxGraph(), dict[Node, Node]()
        self._floating, self._outside = floating, outside

    def copy(self, node: Node) -> None:
        self.copies[node] = self.graph.node_copy(node, self.get)

    def get(self, node: Node) -> Node:
        if node not in self.copies:
            if node in self._floating:
                self.copy(node)
            else:
                self.copies[node] = self._outside(node)
        return self.copies[node]


def _needed_outside(node: Node, stretch: set[Node], floating: set[Node]) -> bool:
    return any(
        _needed_outside(user, stretch, floating) if user in floating else user not in stretch
        for user in node.users
    )


def _extract(
    module: GraphModule, stretch: list[Node], floating: set[Node]
) -> tuple[GraphModule, list[Node], list[Node]]:
    """A module of the stretch, its inputs, and the nodes whose tensors it gives, flattened."""
    members, inputs = set(stretch), list[Node]()
    inner = set(members)
    for node in module.graph.nodes:  # Of the floating nodes, it can repeat these.
        reads = node.all_input_nodes
        picks = node.target is operator.getitem or is_scalar(node)
        if node in floating and (not picks or any(each in inner for each in reads)):
            inner.add(node)

    def placeholder(node: Node) -> Node:
        with copier.graph.inserting_before(None):
            made = copier.graph.placeholder(f"input_{len(inputs)}")
        made.meta["val"] = node.meta.get("val")
        inputs.insert(0, node)
        return made

    copier = _Copier(inner - members, placeholder)
    for node in stretch:
        copier.copy(node)
    outputs, results = [each for each in stretch if _needed_outside(each, members, floating)], []
    for node in outputs:
        fake = node.meta["val"]
        if isinstance(fake, torch.Tensor):
            results.append(copier.copies[node])
            continue
        for i, each in enumerate(fake):
            results.append(copier.graph.call_function(operator.getitem, (copier.copies[node], i)))
            results[-1].meta["val"] = each
    copier.graph.output(results)
    return GraphModule(module, copier.graph), inputs, outputs


def partition(
    module: GraphModule, refused: dict[Node, str], runner: Callable[[GraphModule], Runner]
) -> GraphModule:
    """The same graph, with a call of a runner in place of each stretch."""
    floating = {node for node in module.graph.nodes if _floats(node, refused)}

    def offloaded(node: Node) -> bool:
        gives_tensors = isinstance(node.meta.get("val"), (torch.Tensor, list, tuple))
        return node.op == "call_function" and gives_tensors and node not in refused

    copier = _Copier(floating, lambda node: node)
    anchored = [node for node in module.graph.nodes if node not in floating]
    for is_ours, group in itertools.groupby(anchored, offloaded):
        nodes = list(group)
        if not is_ours:
            for node in nodes:
                copier.copy(node)
            continue
        part, inputs, outputs = _extract(module, nodes, floating)
        call = copier.graph.call_function(runner(part), tuple(map(copier.get, inputs)))
        at = 0
        for node in outputs:
            fake = node.meta["val"]
            single = isinstance(fake, torch.Tensor)
            end = at + (1 if single else len(fake))
            key = at if single else slice(at, end)
            copier.copies[node], at = copier.graph.call_function(operator.getitem, (call, key)), end
    return GraphModule(module, copier.graph)
