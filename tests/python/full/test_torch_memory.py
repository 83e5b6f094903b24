"""PyTorch can give a tensor other memory at any time. An update must follow it."""

from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import opmux
from opmux._core import watch

MOVES = {
    "share_memory_": lambda w: w.share_memory_(),
    "a queue": lambda w: ForkingPickler.dumps(w),
    "channels_last": lambda w: setattr(w, "data", w.contiguous(memory_format=torch.channels_last)),
    "set_": lambda w: w.set_(w.clone()),
    "a part": lambda w: setattr(w, "data", w[:1]),
    "transposed": lambda w: w.transpose_(2, 3),
    "grown": lambda w: w.set_(w.clone()).resize_(4, 4, 32, 32).fill_(1),
    "swapped": lambda w: torch._C._swap_tensor_impl(w, w.clone()),
    "another dtype": lambda w: setattr(w, "data", w.double()),
}


@pytest.mark.parametrize("move", MOVES)
@pytest.mark.parametrize("in_shared_memory", [False, True])
@pytest.mark.parametrize("others", [0, 40])  # Many tensors are watched in another way.
def test_a_prepared_update_follows_its_tensor(shared, move, in_shared_memory, others):
    make = shared.share if in_shared_memory else torch.clone
    w, out = make(torch.ones(2, 4, 32, 32)), make(torch.ones(32))
    ramp = torch.arange(32.0)
    update = shared.prepare(lambda w, r, _: w.add_(r), w, ramp, list(torch.ones(others, 1)))
    by_name = shared.prepare("sum", w)
    to_out = shared.prepare("neg", ramp, out=out)
    for call in (update, update, by_name, to_out):
        call()
    MOVES[move](w)
    out.zero_().share_memory_()
    bystanders = [make(torch.zeros(2, 4, 32, 32)) for _ in range(4)]
    expected = w + ramp
    assert update() is w
    assert_close((w, by_name(), to_out()), (expected, expected.sum(), -ramp))
    assert not any(each.any() for each in bystanders)


def test_the_watch_knows_this_pytorchs_layout():
    assert watch._torch_layout()
    for change in (lambda x: x.view(torch.int32), torch._neg_view, lambda x: x.view(2, 1)):
        tensors = list(torch.ones(40, 1, 2))
        seen = watch.Watch([], tensors)
        tensors[7].add_(1)
        assert seen.unchanged()
        tensors[7].data = change(tensors[7])
        assert not seen.unchanged()


@pytest.mark.parametrize("in_shared_memory", [False, True])
def test_a_tensor_that_moves_during_a_call_gets_its_result(shared, in_shared_memory):
    make = shared.share if in_shared_memory else torch.clone
    x = torch.eye(768)
    out = make(torch.zeros_like(x))
    future = shared.submit(lambda x: x @ x @ x @ x @ x @ x @ x @ x @ x, x, out=out)
    out.share_memory_()
    bystander = make(torch.zeros_like(x))
    assert torch.equal(future.result(), x) and not bystander.any()


def test_an_argument_can_still_be_resized(run):
    x = torch.ones(3)
    for op in ("neg", lambda x: x.add_(1)):
        run(op, x)
    assert x.resize_(1000).shape == (1000,)


def test_unusual_tensors_are_read_right_or_refused(shared):
    negated = torch.tensor([1 + 2j]).conj().imag
    assert negated.is_neg()
    assert shared.run("mul", negated, 1) == shared.run(lambda x: x * 1, negated) == -2
    freed = torch.ones(3)
    freed.untyped_storage().resize_(0)
    for tensor in (freed, torch.ones(3, device="meta"), torch.ones(3).to_sparse()):
        with pytest.raises(opmux.InvalidArgument):
            shared.run("neg", tensor)


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_a_compiled_function_can_call_the_daemon(shared, backend):
    weight = shared.share(torch.ones(3))
    prepared = shared.prepare("mul", weight, 3)

    def function(x):
        y = shared.run(lambda x: x * 2, x + 1) + shared.run("neg", x) + prepared()
        return y + shared.submit("neg", x).result() + shared.map("abs", [x])[0]

    compiled = torch.compile(function, backend=backend)
    for value in np.arange(3.0):
        assert compiled(torch.full((3,), value)).tolist() == [value + 5] * 3
