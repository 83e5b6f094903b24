"""Random graphs, some of which mix rows, give each caller in a crowd its own bits."""

import random

import numpy as np
from test_stacking import pair, patient  # noqa: F401

from opmux import ops


def weights(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


# Each takes a tensor and one of its dimensions, and gives a tensor of the same shape.
STEPS = [
    lambda x, dim: ops.gelu(x) * x,
    lambda x, dim: ops.softmax(x, dim),
    lambda x, dim: x - ops.mean(x, dim, keepdim=True),
    lambda x, dim: x / (ops.norm(x, dim=dim, keepdim=True) + 1),
    lambda x, dim: ops.unsqueeze(ops.logsumexp(x, dim), dim) + x,
    lambda x, dim: ops.cumsum(x, dim),
    lambda x, dim: ops.flip(x, [dim]) + x,
    lambda x, dim: ops.cat([x, x * x], dim).sum(dim, keepdims=True) + x,
    lambda x, dim: ops.stack([x, x * x], dim).sum(dim),
    lambda x, dim: ops.unflatten(ops.cat([x, x * x], dim), dim, [2, -1]).sum(dim),
    lambda x, dim: ops.unflatten(ops.cat([x, x * x], dim), dim, [-1, 2]).sum(dim + 1),
    lambda x, dim: ops.slice(x, dim, 0, 1) * x,
    lambda x, dim: ops.index_select(x, dim, np.zeros(1, np.int64)) - x,
    lambda x, dim: ops.gather(x, dim, ops.argmax(x, dim, keepdim=True)) - x,
    lambda x, dim: ops.topk(x, 1, dim)[0] + x,
    lambda x, dim: ops.slice(ops.pad(x, [0, 0] * (2 - dim) + [1, 0]), dim, 0, -1),
]


def across(x, sizes, rng):
    """A step that takes two dimensions, whichever holds the rows."""
    choice = rng.randrange(3)
    if choice == 0 and sizes[2]:
        return ops.relu(ops.linear(x, weights(sizes[2], sizes[2]), weights(sizes[2]))) + x
    if choice == 1 and sizes[1]:
        return ops.unflatten(ops.softmax(ops.flatten(x, 0, 1), 1), 0, [-1, sizes[1]])
    return ops.tanh(x @ ops.permute(x, [0, 2, 1])) @ x


def random_function(seed, mixes):
    """Of [rows, 3, 7]. It moves its row axis about, and only with `mixes` works along that."""

    def function(x):
        rng, sizes = random.Random(seed), [None, 3, 7]
        for _ in range(rng.randint(1, 6)):
            order = rng.sample(range(3), 3)
            x, sizes = ops.permute(x, order), [sizes[each] for each in order]
            if rng.random() < 0.3 and (mixes or sizes[0] is None):
                x = across(x, sizes, rng)
            else:
                x = rng.choice(STEPS)(x, rng.choice([i for i in range(3) if mixes or sizes[i]]))
        return x, ops.amax(x, [i for i in range(3) if sizes[i]])

    return function


def test_each_caller_gets_its_own_bits(pair):  # noqa: F811
    rng, stacked = random.Random(0), {False: [], True: []}
    for seed in range(120):
        mixes, data = seed % 2 == 1, np.random.default_rng(seed)
        pair.register(random_function(seed, mixes), weights(2, 3, 7))
        calls = [(data.standard_normal((rng.randint(1, 3), 3, 7), np.float32),) for _ in range(4)]
        stacks = pair.check(calls)
        stacked[mixes].append(max(each.calls for each in stacks) > 1)
        assert mixes or not stacks[0].obstacle, seed
        pair.unregister()
    assert all(stacked[False]) and 5 < sum(stacked[True]) < 45
