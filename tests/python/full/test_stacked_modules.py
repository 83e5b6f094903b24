"""Stacks of modules that compute with their number of rows, on the CPU and on a GPU."""

import functools
import itertools

import pytest
import torch
from daemon import Daemon
from stacks import PATIENT, together

TABLE, NUMBERS = torch.randn(9, 6), itertools.count()


@pytest.fixture(scope="module")
def mux():
    with Daemon("--devices=cpu,opencl", *PATIENT) as daemon, daemon.connect() as client:
        yield client


def rows_of(x):
    return torch.arange(x.shape[0])


@pytest.mark.parametrize(
    ("function", "stacked"),
    [
        (lambda x: x.view(x.shape[0], 2, 3).softmax(1) + torch.ones(x.shape[0], 1, 3), True),
        (lambda x: x[rows_of(x), torch.full((x.shape[0],), 2)].exp(), True),
        (lambda x: torch.stack([x, x.sin()]).mean(0) @ TABLE.T, True),
        (lambda x: x / x.shape[0], False),
        (lambda x: x + rows_of(x)[:, None], False),
        (lambda x: x + TABLE[rows_of(x)], False),
        (lambda x: x[x.shape[0] - 1 - rows_of(x)].exp(), False),
        (lambda x: x.roll(1, 0).exp(), False),
        (lambda x: x.reshape(6, -1).T.exp(), False),
        # These look safe with one row and with two.
        (lambda x: x + (rows_of(x) > 1)[:, None], None),
        (lambda x: x * (x.shape[0] // 4 + 1), None),
    ],
)
@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_each_caller_gets_its_own_bits(mux, function, stacked, device):
    op = mux.register(f"test.sized{next(NUMBERS)}", function, torch.randn(5, 6))
    explain = functools.partial(mux.options(device=device).explain, op)
    calls = [functools.partial(explain, torch.randn(rows, 6)) for rows in (1, 1, 2, 1)]
    alone = [together(mux, [each])[0] for each in calls]
    assert not any(isinstance(each, Exception) for each in alone), alone
    for _ in range(2):
        for call, lone, answer in zip(calls, alone, together(mux, calls), strict=True):
            torch.testing.assert_close(lone.result, function(*call.args[1:]))
            assert torch.equal(answer.result, lone.result)
            assert stacked is None or answer.stack.calls == (4 if stacked else 1)


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (lambda x: x[rows_of(x), x.argmax(1)], "gather or scatter"),
        (lambda x: x + torch.rand_like(x), "draws random numbers"),
    ],
)
def test_explain_says_what_to_change(mux, function, advice):
    mux.register("test.advised", function, x := torch.randn(3, 6))
    (answer,) = together(mux, [functools.partial(mux.explain, "test.advised", x)])
    assert advice in answer.stack.obstacle
    mux.unregister("test.advised")
