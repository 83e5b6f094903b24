"""Random functions of NumPy arrays give the same results and updates through the daemon."""

import random
import types

import numpy as np
from numpy.testing import assert_allclose
from random_functions import COMMON, random_function
from ways import WAYS

import opmux

STATEMENTS = [
    *COMMON,
    "{r} = np.where({a} > 0, {a}, {b})",
    "{r} = np.maximum({a}, {b}[::-1])",
    "{r} = {a}.astype(np.float32) @ w",
    "{r} = {a} + {b}.max(axis=1, keepdims=True)",
    "{r} = {a} + {b}.max(1)",
    "{r} = {a} * {b}.mean(axis=0).astype(np.int16)",
    "{r} = np.concatenate([{a}[1:], {b}[:1]])",
    "{r} = {a}.copy(); {r}[{b} > 0] = k",
]
DTYPES = np.float32, np.float64, np.int64, np.int32, np.int16, np.uint8


def test_random_functions(shared):
    agreed = compared = 0
    for seed in range(300):
        draw, rng = random.Random(seed), np.random.default_rng(seed)
        scope = {"np": np, "state": types.SimpleNamespace()}
        function, text = random_function(draw, STATEMENTS, scope)
        dtypes, way = draw.choices(DTYPES, k=2), draw.choice(list(WAYS.values()))
        for side in (3, 3, 4, 70):
            scope["w"] = rng.integers(-2, 3, (side, side)).astype(np.float32)
            scope["state"].scale, k = draw.choice([2, 0.5]), draw.choice([1, 3, 2.5])
            theirs = [rng.integers(0, 5, (side, side)).astype(each) for each in dtypes]
            ours = [draw.choice([np.copy, shared.share])(each) for each in theirs]
            try:
                expected = function(*theirs, k)
            except (TypeError, OverflowError):
                continue
            compared += 1
            try:
                got = way(shared, function, *ours, k)
            except opmux.Error:
                continue
            agreed += 1
            for a, b in zip((*got, *ours), (*expected, *theirs), strict=True):
                assert (a.dtype, a.shape) == (b.dtype, b.shape), f"seed {seed}:\n{text}"
                atol = 1e-5 * np.abs(b).max() * (b.dtype.kind == "f")
                assert_allclose(a, b, rtol=0, atol=atol, err_msg=f"seed {seed}:\n{text}")
    assert agreed > 0.75 * compared > 500
