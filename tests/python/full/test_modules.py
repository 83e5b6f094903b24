"""Registered PyTorch modules: the sizes that they take, and updates of their weights."""

import concurrent.futures
import threading

import pytest
import torch
from daemon import Daemon
from torch import nn

import opmux


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def shifted(x):
    y = x.clone()
    y[:, 1:] = x[:, :-1]
    y[:, 0] = x.shape[1]
    return y


READING_SHAPES = [
    lambda x: x.reshape(x.shape[0] * x.shape[1], 2, -1) / x.shape[1] ** 0.5,
    lambda x: x + torch.arange(x.shape[1])[:, None] + torch.arange(0, x.shape[1] / 2, 0.5)[:, None],
    lambda x: (x @ x.mT).masked_fill(torch.ones(x.shape[1], x.shape[1]).tril() == 0, -1),
    lambda x: x[:, : x.shape[1] // 2].sum(1) + x[:, -1] + x.repeat(1, x.shape[0], 1).mean(1),
    lambda x: x.roll(1, 1) if x.shape[1] > 1 else -x,
    lambda x: x * 2 if x.shape[0] == 1 else x,
    lambda x: x.sort(1).values + x[torch.arange(x.shape[0]), x[..., 0].argmax(1)][:, None],
    lambda x: nn.functional.interpolate(x[None], scale_factor=2, mode="bicubic"),
    shifted,
    lambda x: nn.functional.group_norm(x.mT, 2, torch.arange(4.0), torch.ones(4)),
    lambda x: x.sum(2).squeeze(),
    lambda x: nn.functional.interpolate(x[None], x.shape[:2], mode="bilinear", align_corners=True),
    lambda x: x[:, : x.shape[1] - 2].sum(1) + x[:, x.shape[1] - 1 :].sum(1),
]


@pytest.mark.parametrize("wrap", [Apply, lambda function: function], ids=["module", "function"])
@pytest.mark.parametrize("number", range(len(READING_SHAPES)))
def test_one_registration_serves_every_size(shared, number, wrap):
    body = wrap(READING_SHAPES[number])
    op = shared.register("test.sizes", body, torch.rand(1, 5, 4))
    try:
        for sizes in [(1, 1), (1, 6), (3, 1), (2, 2), (4, 70)]:
            x = torch.rand(*sizes, 4)
            torch.testing.assert_close(shared.run(op, x), body(x))
    finally:
        shared.unregister("test.sizes")


def test_sizes_that_the_capture_does_not_hold_for_are_refused(shared):
    op = shared.register("test.branch", Apply(lambda x: x if x.shape[0] < 8 else -x), torch.ones(4))
    assert shared.run(op, torch.ones(7)).sum() == 7
    with pytest.raises(opmux.InvalidArgument, match=r"only sizes for which x.shape\[0\] < 8"):
        shared.run(op, torch.ones(8))
    op = shared.register("test.fixed", nn.Linear(3, 2), torch.ones(1, 3))
    with pytest.raises(
        opmux.InvalidArgument, match=r'"input".* f32\[2,4\], but must be f32\[n0,3\]'
    ):
        shared.run(op, torch.ones(2, 4))


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU, nn.RNN])
def test_a_recurrent_layers_plan_does_not_grow_with_the_length(shared, layer):
    module = layer(3, 5, num_layers=2, bidirectional=True, bias=layer is not nn.RNN)
    op, steps = shared.register(f"test.{layer.__name__}", module, torch.rand(4, 2, 3)), set()
    for length in (2, 50):
        x = torch.rand(length, 3, 3)
        answer = shared.explain(op, x)
        expected = torch.utils._pytree.tree_leaves(module(x))
        torch.testing.assert_close(list(answer.result), expected)
        steps.add(len(answer.steps))
    assert len(steps) == 1


@pytest.mark.parametrize("layer", [nn.Dropout(), nn.Dropout1d(), nn.BatchNorm1d(3)])
def test_a_module_in_training_mode_is_refused(shared, layer):
    with pytest.raises(opmux.TraceError, match=r"eval\(\)"):
        shared.register("test.training", nn.Sequential(nn.Linear(3, 3), layer), torch.rand(4, 3))


class Attending(nn.Module):
    """As a decoder's step: its mask covers the cache and the new tokens."""

    def forward(self, new, mask, cache):
        keys = torch.cat([cache, new], 1)
        if keys.shape[1] > mask.shape[1]:
            mask = nn.functional.pad(mask, (0, keys.shape[1] - mask.shape[1]))
        scores = new @ keys.mT * mask[:, None]
        return scores.tril(cache.shape[1]) if new.shape[1] > 1 else scores


@pytest.mark.parametrize("length", [1, 3])
def test_a_step_with_a_cache_serves_one_token_and_many(shared, length):
    def inputs(rows, new, old):
        return torch.rand(rows, new, 4), torch.rand(rows, old + new), torch.rand(rows, old, 4)

    op = shared.register(f"test.step{length}", Attending(), *inputs(1, length, 5))
    for given in (inputs(1, 1, 5), inputs(2, 1, 9), inputs(2, 6, 2)):
        torch.testing.assert_close(shared.run(op, *given), Attending()(*given))


def test_a_policy_may_sample_from_distributions(shared):
    def act(x):
        soft = nn.functional.gumbel_softmax(x * 99, hard=False)
        return torch.distributions.Categorical(logits=x * 99).sample(), soft.argmax(1)

    op = shared.register("test.sampling", Apply(act), torch.eye(3)[:1])
    assert [each.tolist() for each in shared.run(op, torch.eye(3))] == [[0, 1, 2]] * 2


class Remembering(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.kind, self.last, self.count, self.table = kind, None, 0, None

    def forward(self, x):
        if self.table is None:
            self.table = torch.arange(3.0)
        self.count += self.kind == "count"
        y = x * self.table + self.count
        self.last = y + self.last if self.kind == "last" and self.last is not None else y
        return self.last


def test_a_module_may_keep_a_cache_or_a_record_but_no_state(shared):
    x = torch.rand(2, 3)
    for kind in ("last", "count"):
        with pytest.raises(opmux.TraceError, match=f"keeps state in {kind}"):
            shared.register("test.state", module := Remembering(kind), x)
        assert (module.last, module.count) == (None, 0)
    op = shared.register("test.state", module := Remembering(""), x)
    torch.testing.assert_close(shared.run(op, x), module(x))


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(70, 70), nn.Linear(70, 70)
        self.second.weight = self.first.weight
        self.norm = nn.BatchNorm1d(70)
        self.register_buffer("gain", torch.rand(70), persistent=False)
        self.offset = torch.rand(70)

    def forward(self, x):
        return self.second(self.norm(self.first(x))) * self.gain + self.offset


def test_an_update_replaces_every_weight_and_what_was_derived(mux):
    module, x = Tied().eval(), torch.rand(20, 70)
    mux.register("test.tied", module, x)
    step = mux.prepare("test.tied", x)
    assert mux.ops("test.tied")[0].weight_bytes < 1.2 * module.first.weight.nbytes
    for patch in (1, 2):
        step(), step()
        for each in (*module.parameters(), module.norm.running_var, module.gain, module.offset):
            each.detach().add_(torch.rand_like(each) / 70)
        assert mux.update("test.tied", module) == f"test.tied@=1.0.{patch}"
        answer = mux.explain("test.tied@1", x)
        torch.testing.assert_close([answer.result, step()], [module(x)] * 2)
        assert (
            answer.version == f"1.0.{patch}"
            and "rsqrt" not in str(answer)
            and "sqrt" not in str(answer)
        )
    assert "first (linear)" in str(answer)
    assert [each.version for each in mux.ops("test.tied")] == ["1.0.2"]
    with pytest.raises(opmux.NotFound, match="replaced by test.tied@1.0.2"):
        mux.options(timeout=0.5).run("test.tied@=1.0.0", x)
    with pytest.raises(
        opmux.InvalidArgument, match='no weight "first.bia"; did you mean "first.bias"'
    ):
        mux.update("test.tied", {"first.bia": x})
    with pytest.raises(opmux.InvalidArgument, match=r"is f32\[20,70\], but .* has f32\[70\]"):
        mux.update("test.tied", {"first.bias": x})
    mux.unregister("test.tied")
    with pytest.raises(opmux.NotFound):
        mux.options(timeout=0.5).ops("test.tied")


class Viewing(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)
        weight = self.layer.weight.detach()
        self.turned, self.row, self.column = weight.t(), weight[2], weight[:, 1]

    def forward(self, x):
        return self.layer(x) @ self.turned * self.row + self.column


def test_an_update_reaches_the_views_that_a_module_holds(shared, daemon):
    module, x = Viewing(), torch.rand(3, 4)
    shared.register("test.viewing", module, x)
    module.layer.weight.detach().uniform_()
    daemon.connect().update("test.viewing", module.state_dict())
    torch.testing.assert_close(shared.run("test.viewing", x), module(x))


def constant_layers(value):
    """Gives 64 * 64 * value ** 2 for ones, and no other whole square's multiple for a mixture."""
    module = nn.Sequential(nn.Linear(64, 64, bias=False), nn.Linear(64, 64, bias=False)).double()
    for each in module.parameters():
        nn.init.constant_(each, value)
    return module


def test_no_call_fails_or_sees_a_mixture_while_weights_are_updated(own_daemon):
    learner, x, done = (
        own_daemon.connect(),
        torch.ones(1, 64, dtype=torch.float64),
        threading.Event(),
    )
    learner.register("test.live", constant_layers(1), x)

    def act(prepared):
        mux, seen = own_daemon.connect(), [0]
        step = mux.prepare("test.live", x)
        while not done.is_set():
            answer = None if prepared else mux.explain("test.live", x)
            value = ((step() if prepared else answer.result)[0, 0].item() / 4096) ** 0.5
            assert value == int(value) >= seen[-1]
            assert prepared or answer.version == f"1.0.{int(value) - 1}"
            seen.append(value)
        return len(set(seen))

    with concurrent.futures.ThreadPoolExecutor(16) as pool:
        actors = [pool.submit(act, i % 2) for i in range(16)]
        try:
            for value in range(2, 200):
                learner.update("test.live", constant_layers(value).state_dict())
        finally:
            done.set()
        assert all(each.result() > 5 for each in actors)
    assert learner.stats().devices[0].memory_used_bytes < 1 << 20


def test_the_owner_brings_back_what_it_last_published(own_daemon):
    learner, caller, x = own_daemon.connect(), own_daemon.connect(), torch.ones(1, 64).double()
    learner.register("test.kept", module := constant_layers(1), x)
    learner.update("test.kept", {"1.weight": module[1].weight * 3})
    nn.init.zeros_(module[0].weight)
    assert caller.run("test.kept", x)[0, 0] == 3 * 4096
    own_daemon.restart()
    assert caller.run("test.kept", x)[0, 0] == 3 * 4096
    own_daemon.restart()
    assert learner.update("test.kept", constant_layers(2)) == "test.kept@=1.0.2"


def test_another_clients_update_comes_back_too(own_daemon):
    owner, learner, x = own_daemon.connect(), own_daemon.connect(), torch.ones(1, 64).double()
    owner.register("test.handed", constant_layers(1), x)
    for value in (2, 3):
        learner.update("test.handed", torch.compile(constant_layers(value)))
    own_daemon.restart()
    answer = learner.explain("test.handed", x)
    assert (answer.result[0, 0], answer.version) == (64 * 64 * 9, "1.0.2")
    assert learner.update("test.handed", constant_layers(4)) == "test.handed@=1.0.3"


def test_a_restarted_learner_is_told_and_counts_on(own_daemon):
    x = torch.ones(1, 64).double()
    with own_daemon.connect() as first:
        first.register("test.learner", constant_layers(1), x)
        first.update("test.learner", constant_layers(2))
    second = own_daemon.connect()
    with pytest.warns(UserWarning, match="a call by name still gets 1.0.1"):
        second.register("test.learner", constant_layers(1), x)
    assert second.update("test.learner", constant_layers(3)) == "test.learner@=1.0.2"
    assert [each.version for each in second.ops("test.learner")] == ["1.0.2"]


def test_a_models_device_follows_from_its_weights_and_not_from_its_rows():
    with Daemon("--devices=cpu,opencl") as daemon, daemon.connect() as mux:
        for width, device in ((1000, "cpu"), (1100, "opencl:0")):
            op = mux.register(f"test.width{width}", nn.Linear(width, width), torch.ones(2, width))
            for rows in (1, 256):
                assert {each.device for each in mux.explain(op, torch.ones(rows, width)).steps} == {
                    device
                }


def test_a_mapping_that_loads_on_demand_is_left_alone(shared):
    class Lazy(dict):
        def keys(self):
            raise ImportError("it would load every model")

        __iter__ = items = keys

    module = Apply(torch.exp).eval()
    module.others = Lazy(a=1)
    op = shared.register("test.lazy", module, x := torch.ones(2, 3))
    torch.testing.assert_close(shared.run(op, x), x.exp())


def test_an_index_before_the_start_is_reported_as_it_was_given(shared):
    op = shared.register("test.picks", lambda x, i: x[:, i], x := torch.ones(2, 4), torch.arange(2))
    with pytest.raises(opmux.InvalidArgument, match="index -5 "):
        shared.run(op, x, torch.tensor([0, -5]))
