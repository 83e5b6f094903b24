"""PyTorch's recurrent layers in terms of one op, which takes a sequence of any length.

PyTorch itself would unroll them into a copy of the cell for each step of the example.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F

from opmux.errors import TraceError

CELLS = {torch.lstm: "lstm", torch.gru: "gru", torch.rnn_tanh: "tanh", torch.rnn_relu: "relu"}


def _shapes(x: Any, weight: Any, bias: Any, state: Any, cell: str, reverse: bool) -> Any:
    torch._check(x.shape[1] == state.shape[1])
    torch._check(weight.shape[1] == state.shape[2])
    torch._check(state.shape[0] == (2 if cell == "lstm" else 1))
    return x.new_empty(x.shape[0], x.shape[1], state.shape[2]), state.new_empty(state.shape)


_LIBRARY = torch.library.Library("opmux", "FRAGMENT")
_LIBRARY.define(
    "recurrent(Tensor x, Tensor weight, Tensor bias, Tensor state, str cell, bool reverse)"
    " -> (Tensor, Tensor)"
)
torch.library.register_fake("opmux::recurrent", _shapes, lib=_LIBRARY)


def layers(
    cell: str,
    x: Any,
    initial: Any,
    weights: Sequence[Any],
    biased: bool,
    count: int,
    dropout: float,
    training: bool,
    both_ways: bool,
    batch_first: bool,
) -> Any:
    """Takes the arguments of torch.lstm and its like. NotImplemented for an LSTM with proj_size."""
    if dropout and training and count > 1:
        raise TraceError(
            "a recurrent layer has dropout in training mode; call eval() on the module"
        )
    ways, each = 2 if both_ways else 1, 4 if biased else 2
    if len(weights) != count * ways * each:
        return NotImplemented
    parts = list(initial) if cell == "lstm" else [initial]
    x, finals = x.transpose(0, 1) if batch_first else x, []
    for layer in range(count):
        results = []
        for at in range(layer * ways, (layer + 1) * ways):
            to_gates, weight, *biases = weights[at * each : (at + 1) * each]
            first, second = biases or (None, weight.new_zeros(weight.shape[0]))
            state = torch.stack([part[at] for part in parts])
            gates = F.linear(x, to_gates, first)
            y, final = torch.ops.opmux.recurrent(gates, weight, second, state, cell, at % ways == 1)
            results.append(y)
            finals.append(final)
        x = torch.cat(results, 2) if both_ways else results[0]
    return x.transpose(0, 1) if batch_first else x, *torch.stack(finals, 1).unbind(0)
