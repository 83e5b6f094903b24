"""With torch arguments, a function gives what it gives when called directly, or raises."""

import builtins
import collections
import copy
import dataclasses
import random
import types

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from random_functions import COMMON, random_function
from torch import nn
from torch.testing import assert_close
from torchvision import tv_tensors
from torchvision.transforms import v2
from ways import WAYS

import opmux
from opmux import ops
from opmux._torch import capture

SCALE = 2.0
ISINSTANCE = isinstance
TIMES = np.int64([1767000000, 1767000050])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    random.seed(0)


@pytest.fixture
def captures(monkeypatch):
    """The names of the functions that Dynamo has captured."""
    names, graph = [], capture.CapturedGraph
    monkeypatch.setattr(
        capture, "CapturedGraph", lambda name, *rest: names.append(name) or graph(name, *rest)
    )
    return names


TRANSFORMS = {
    "Normalize": v2.Normalize([0.5], [0.25]),
    "CenterCrop": v2.CenterCrop(7),
    "CenterCrop beyond the edge": v2.CenterCrop(30),
    "Grayscale": v2.Grayscale(3),
    "ToDtype": v2.ToDtype(torch.float32, scale=True),
    "ToDtype back": v2.ToDtype(torch.uint8, scale=True),
    "Pad": v2.Pad(2, fill=1),
    "Pad by channel": v2.Pad((1, 2), fill=(1, 0, 1)),
    "Pad by reflecting": v2.Pad(2, padding_mode="reflect"),
    "Resize": v2.Resize(9),
    "Resize up": v2.Resize((31, 40), antialias=False),
    "Resize nearest": v2.Resize(9, v2.InterpolationMode.NEAREST),
    "Compose": v2.Compose(
        [v2.Resize(16), v2.CenterCrop(12), v2.ToDtype(torch.float32, True), v2.Normalize([0], [2])]
    ),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_torchvisions_transforms(shared, name):
    transform = opmux.function(TRANSFORMS[name])
    images = [torch.rand(3, 20, 24), torch.rand(2, 3, 17, 19)]
    if name != "Normalize":
        images.append(torch.randint(256, (3, 20, 24), dtype=torch.uint8))
    decoded = [each.movedim(-3, -1).contiguous().movedim(-1, -3) for each in images]
    for image in images + decoded:
        got, expected = shared.run(transform, image), transform(image)
        rounds = image.dtype is torch.uint8 and name.startswith(("Resize", "Compose"))
        level = 1 if expected.dtype is torch.uint8 else 1 / 255
        assert_close(got, expected, **{"rtol": 0, "atol": level} if rounds else {})


def test_a_subclass_keeps_its_type_or_is_refused(shared):
    class Tagged(torch.Tensor):
        pass

    got = shared.run(lambda x: x + 1, torch.ones(1).as_subclass(Tagged))
    assert (type(got), got.item()) == (Tagged, 2)
    with pytest.raises(opmux.TraceError, match=r"as_subclass\(torch.Tensor\)"):
        shared.run(TRANSFORMS["Normalize"], tv_tensors.Image(torch.ones(1, 2, 2)))


def test_a_transform_picks_the_images_out_of_a_sample(run):
    sample = {"image": torch.ones(1, 2, 2), "label": 3, "name": "cat"}
    got = run(TRANSFORMS["Normalize"], sample)
    assert (got.pop("image").unique().tolist(), got) == ([2], {"label": 3, "name": "cat"})
    assert builtins.isinstance is ISINSTANCE


@pytest.mark.parametrize(
    "function",
    [
        v2.RandomCrop(2),
        v2.RandomHorizontalFlip(),
        nn.Dropout(),
        lambda x: x + torch.randperm(8),
        lambda x: x * np.random.rand(),
        lambda x: x * random.random(),
        lambda x: x[:, random.sample(range(8), 3)],
        lambda x: -x if random.random() < 0.5 else x,
    ],
)
def test_a_draw_is_fresh_or_refused(shared, function):
    x = torch.rand(1, 8, 8)
    for call in (
        lambda: [shared.run(function, x) for _ in range(20)],
        lambda: shared.map(function, [x] * 20),
    ):
        try:
            assert len({each.sum(1)[0, 0].item() for each in call()}) > 1
        except opmux.TraceError as error:
            assert "random" in str(error) or "cannot capture" in str(error)
    for once in (shared.prepare, lambda *args: shared.register("test.random", *args)):
        with pytest.raises(opmux.TraceError):
            once(function, x)


def test_a_module_and_a_global_are_followed(shared, monkeypatch):
    class Model(nn.Linear):
        def forward(self, x):
            return super().forward(x) * (SCALE if self.training else -1)

    model, x = Model(3, 2), torch.rand(4, 3)
    prepared = shared.prepare(model, x)
    for change in (
        lambda: None,
        lambda: model.weight.data.mul_(2),
        lambda: setattr(model.bias, "data", torch.rand(2)),
        lambda: setattr(model, "weight", nn.Parameter(torch.rand(2, 3))),
        lambda: monkeypatch.setitem(globals(), "SCALE", 5.0),
        model.eval,
        model.share_memory,
        lambda: model.register_forward_hook(lambda _, inputs, output: output + 1),
    ):
        change()
        for got in (shared.run(model, x), prepared(), prepared()):
            assert_close(got, model(x).detach())


def test_another_threads_random_numbers_are_not_taken_for_a_modules(shared, drawing_thread):
    model, x = nn.Sequential(nn.Linear(3, 3), nn.Dropout()).eval(), torch.ones(2, 3)
    with torch.no_grad():
        assert_close(shared.prepare(model, x)(), model(x))


class Steps(collections.OrderedDict):
    pass


@pytest.mark.parametrize("kind", [collections.OrderedDict, Steps, dict])
@pytest.mark.parametrize("way", WAYS)
def test_the_order_of_a_captured_dict_is_followed(shared, kind, way):
    steps = kind(a=lambda x: x + 1, b=lambda x: x * 2, c=lambda x: x * x)

    def function(x):
        for step in steps.values():
            x = step(x)
        return x

    x, call = torch.full((2,), 3.0), WAYS[way]
    for key in "aabcb":
        assert_close(call(shared, function, x), function(x))
        if key == "b" or kind is dict:
            steps[key] = steps.pop(key)
        else:
            steps.move_to_end(key)


def test_a_hook_for_all_modules_is_followed(shared):
    model, x = nn.ReLU(), torch.ones(1)
    assert shared.run(model, x) == 1
    with nn.modules.module.register_module_forward_hook(lambda _, inputs, output: output + 1):
        assert shared.run(model, x) == 2
    assert shared.run(model, x) == 1


def test_a_prepared_call_follows_a_global_and_a_gradient(shared, monkeypatch):
    weight = nn.Parameter(torch.ones(3))
    with torch.no_grad():
        by_global = shared.prepare(lambda p: p * SCALE, weight)
        by_grad = shared.prepare(lambda p: p * 1 if p.grad is None else p + p.grad, weight)
    assert [each()[0] for each in (by_global, by_global, by_grad, by_grad)] == [2, 2, 1, 1]
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    for grad in (4, 5):
        weight.grad = torch.full((3,), float(grad))
        assert [each()[0] for each in (by_global, by_grad)] == [3, 1 + grad]


class Centre(nn.Module):
    def __init__(self):
        super().__init__()
        self.mean, self.calls = torch.zeros(1), 0

    def forward(self, x):
        self.mean = 0.5 * self.mean + 0.5 * x
        return x - self.mean

    def in_place(self, x):
        self.calls += 1
        return x - self.mean.lerp_(x, 0.5)


def test_storing_a_result_is_refused_and_spoils_nothing(shared, run):
    centre, log, x = Centre(), [], torch.ones(1)
    for function in (centre, lambda x: log.append({"y": x + 1}), lambda x: setattr(x, "y", -x)):
        for call in (run, lambda *args: shared.register("test.stores", *args)):
            with pytest.raises(opmux.TraceError):
                call(function, x)
    assert (log, vars(x), [centre(x).item() for _ in range(3)]) == ([], {}, [0.5, 0.25, 0.125])


def test_captured_tensors_and_python_state_change_as_in_a_direct_call(shared):
    centre, steps, x = Centre(), torch.zeros(1), torch.ones(1)
    assert [shared.run(centre.in_place, x).item() for _ in range(3)] == [0.5, 0.25, 0.125]
    assert centre.calls == 3
    function = opmux.function(lambda x: x * steps.add_(1))
    assert [way(shared, function, x).item() for way in WAYS.values()] == [1, 2, 3, 4, 5, 6]
    with pytest.raises(opmux.InvalidArgument, match="another item of this map"):
        shared.map(function, [x, x])
    with pytest.raises(opmux.TraceError, match="changes Python's state"):
        shared.prepare(centre.in_place, x)


def by_match(x, k):
    match x:
        case torch.Tensor():
            return x + 1
    return x


@pytest.mark.parametrize(
    "function",
    [
        lambda p, k: p + 1 if p.requires_grad else p * 1,
        lambda p, k: p * 1 if p.grad is None else p - p.grad,
        lambda p, k: p + 1 if type(k) is int else p * 1,
        lambda p, k: p + 1 if type(p) is nn.Parameter else p * 1,
        by_match,
    ],
)
def test_a_branch_goes_the_same_way(shared, function):
    weight = nn.Parameter(torch.ones(2))
    weight.grad = torch.rand(2)
    with torch.no_grad():
        for args in ((weight, 1), (torch.ones(2), 1.0), (weight, 2)):
            assert_close(shared.run(function, *args), function(*args))


def test_autocast_and_the_default_dtype(shared):
    layer = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4)).requires_grad_(False)
    function = opmux.function(lambda x, i: (layer(x), x @ x.T, i / 3 + torch.ones(3), i > 0.1))
    args = torch.rand(2, 4), torch.arange(3)
    prepared = shared.prepare(function, *args)
    for _ in range(2):
        assert_close([shared.run(function, *args), prepared()], [function(*args)] * 2)
    with torch.autocast("cpu", torch.bfloat16):
        assert function(*args)[1].dtype is torch.bfloat16
        assert_close([shared.run(function, *args), prepared()], [function(*args)] * 2)
    torch.set_default_dtype(torch.float64)
    try:
        assert_close([shared.run(function, *args), prepared()], [function(*args)] * 2)
    finally:
        torch.set_default_dtype(torch.float32)


def test_keys_that_compare_equal_are_told_apart(shared):
    function = opmux.function(lambda x, table: x * next(iter(table)))
    x = torch.tensor([100], dtype=torch.int8)
    for key in (2, 2.0, True, 1):
        assert_close(shared.run(function, x, {key: None}), x * key)


def test_an_update_that_another_argument_would_see_is_refused(run):
    function, a = opmux.function(lambda a, b: (a.add_(1), b * 1)[1]), torch.zeros(3)
    assert run(function, a, torch.zeros(3)).tolist() == [0] * 3
    with pytest.raises(opmux.InvalidArgument, match="same memory"):
        run(function, a, a[:])
    assert run(function, a, a).tolist() == [2] * 3


def test_the_usual_ways_to_update(shared):
    def step(state, weights, targets, labels):
        state.mean += F.one_hot(labels, 3).float().mean(0)
        for weight in weights:
            weight.data -= 0.1 * weight.grad
        torch._foreach_lerp_(targets, weights, 0.25)
        torch._foreach_mul_(targets, 2)

    def make():
        weights = [nn.Parameter(torch.ones(3)) for _ in range(2)]
        for weight in weights:
            weight.grad = torch.arange(3.0)
        return types.SimpleNamespace(mean=torch.zeros(3)), weights, [torch.zeros(3), torch.ones(3)]

    (state, *ours), (twin, *theirs), labels = make(), make(), torch.tensor([0, 2, 2])
    with torch.no_grad():
        for _ in range(3):
            shared.run(lambda *args: step(state, *args), *ours, labels)
            step(twin, *theirs, labels)
        assert_close((state.mean, ours), (twin.mean, theirs))
        with pytest.raises(opmux.InvalidArgument, match="out of range"):
            shared.run(F.one_hot, labels, 2)


def test_distributions_go_on_checking_their_arguments(python):
    script = """
        import opmux, torch
        def density(x, **how):
            return torch.distributions.Normal(x, -x, **how).log_prob(x)
        for call in (opmux.connect().run, lambda function, x: function(x)):
            try:
                call(density, torch.ones(1))
            except (opmux.TraceError, ValueError) as error:
                print(type(error).__name__, "validate_args=False" in str(error))
    """
    assert python(script).split() == ["TraceError", "True", "ValueError", "False"]


def test_views_change_in_place(run):
    def function(x, y):
        row = x[0]
        x[1:, ::2] += y[0]
        x[x < 0.5] = 0
        x.T[1].mul_(2)
        y.data.copy_(row)
        return x, row * 1

    ours = torch.rand(3, 4), torch.rand(4)
    theirs, got = copy.deepcopy(ours), run(function, *ours)
    assert got[0] is ours[0]
    assert_close((got, ours), (function(*theirs), theirs))


def test_scalars_scale_in_the_results_dtype_and_zeros_keep_their_sign(shared):
    pixels, small = torch.tensor([100], dtype=torch.uint8), torch.tensor([1e-3]).half()
    assert shared.run(lambda a, b: torch.add(a, b, alpha=10), torch.zeros(1), pixels) == 1000
    total = shared.run(lambda t, s: t.addcmul_(s, s, value=1e-3), torch.zeros(1), small)
    assert_close(total, torch.tensor([1e-9]), rtol=1e-3, atol=0)
    assert shared.run(F.leaky_relu, -torch.ones(1), 0.0).signbit()


def grows(a, b):
    c = a * 1
    c += b
    return c


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: grows(x[:, :1], x), "PyTorch refuses|cannot capture"),
        (lambda x: F.layer_norm(x, (2,)), "PyTorch refuses"),
        (lambda x: x if x.sum() > 0 else -x, r"test_torch_functions.py:\d+: Data-dependent branch"),
        (lambda x: x.cummax(0), "aten.cummax.*no such op"),
        (lambda x: x[x > 0], "depends on the data"),
        (lambda x: x.t_(), "inplace view"),
        (lambda x: setattr(x, "data", x * 2), "other memory|stores|cannot capture"),
        (lambda x: x.gelu(), "opmux.ops.gelu"),
        (lambda x: types.SimpleNamespace(y=-x), "returns a SimpleNamespace"),
        (nn.BatchNorm1d(3), r"eval\(\)"),
        (lambda x: x.long() * np.ones(3, np.float32), "convert one of them"),
        (lambda x: x[0, :2] * torch.from_numpy(TIMES / 60), "convert one of them"),
        (lambda x: x * TIMES.std(), r"std\(ddof=0\)"),
        (lambda x: x.sum(axis_typo=1), "axis_typo"),
    ],
)
def test_a_refusal_names_the_cause(shared, function, words):
    x = torch.ones(2, 3)
    with pytest.raises(opmux.Error, match=words):
        shared.run(function, x)
    assert_close(x, torch.ones(2, 3))


def test_a_wrong_normalized_shape_is_an_error_on_numpy_arguments_too(shared):
    function = opmux.function(lambda x: F.layer_norm(x, (3,)))
    shared.run(function, np.ones((2, 3), np.float32))
    with pytest.raises(opmux.InvalidArgument, match="does not fit"):
        shared.run(function, np.ones((2, 4), np.float32))


def test_numbers_and_shapes_vary_without_a_capture_for_each(shared, captures):
    def step(weight, grad, *, lr, step):
        weight.mul_(1 - lr).addcdiv_(grad, grad + 1, value=-lr / (1 - 0.9**step))
        return weight.lerp(grad, lr).view(-1, 2), weight.shape[0], step + 1

    for i in range(1, 20):
        ours = torch.rand(2 * i + 2), torch.rand(2 * i + 2)
        theirs = copy.deepcopy(ours)
        assert_close(shared.run(step, *ours, lr=i / 99, step=i), step(*theirs, lr=i / 99, step=i))
    assert len(captures) == 2
    prepared = shared.prepare(step, *ours, lr=0.1, step=2)
    for changes in ({}, {"lr": 0.2}, {"lr": 0.3, "step": 7}, {}, {}):
        assert_close(prepared(**changes), step(*theirs, **{"lr": 0.1, "step": 2} | changes))
    assert len(captures) == 2


def test_a_function_outlasts_dynamos_limit_on_captures(shared, monkeypatch):
    monkeypatch.setattr(capture, "_MOST_CAPTURES", 10)
    function, x = opmux.function(lambda x, word: x * len(word)), torch.ones(1)
    assert [shared.run(function, x, "a" * n).item() for n in range(25)] == list(range(25))


def test_ops_take_torch_and_mixed_arguments(run):
    def function(x, w, k):
        y = ops.layer_norm(ops.linear(x, w), eps=k).sigmoid()
        return ops.cast(ops.where(y > 0.5, y, -1), "f64"), ops.topk(ops.prelu(x, 0.5), 2).indices

    x, w = torch.randn(3, 4), torch.rand(5, 4)
    expected = [torch.from_numpy(each) for each in run(function, x.numpy(), w.numpy(), 0.1)]
    for args in ((x, w), (x, w.numpy()), (x.numpy(), w)):
        assert_close(list(run(function, *args, 0.1)), expected)


DRAWS = {"bernoulli", "multinomial", "philox", "rand", "randint", "randn"}  # See test_sampling.py.


@pytest.mark.parametrize("name", sorted(set(ops.__all__) - DRAWS - {"recurrent"}))
def test_each_op_gives_the_same_on_torch_tensors_as_by_name(shared, name):
    x, index, bits = torch.rand(2, 3) + 0.1, torch.tensor([[1, 0]]), torch.tensor([5, 6])
    candidates = [(x,), (x, x), (x, x, x), (x > 0.5, x, x), (x, x > 0.5, 2), (bits,), (bits, bits)]
    candidates += [(x, 1), (x, 0, 1), (x, 1, 0, 2), (x, [3, 2]), (x, [1, 0]), (x, -1, [3, 1])]
    candidates += [(x, "f16"), (x, x.T), (x, 0, index), (x, 0, index[0]), (index, x)]
    candidates += [(x[None], x[None]), (bits, 7)]
    attrs = {"kernel_size": [2]} if "_pool" in name else {}
    function, checked = opmux.function(getattr(ops, name)), 0
    for args in [([x, x],)] if name in ("cat", "stack") else [*candidates, (x, [2, 2, 3])]:
        try:
            expected = shared.run(name, *args, **attrs)
        except opmux.Error:
            continue
        assert_close(shared.run(function, *args, **attrs), expected, equal_nan=True)
        if (checked := checked + 1) == 2:
            break
    assert checked


def test_arrays_beside_tensors_stay_arrays(shared):
    def function(batch):
        halved = {k: v / 2 if isinstance(v, torch.Tensor) else v for k, v in batch.items()}
        meta = batch["meta"]
        meta += 1
        return halved["image"] - batch["meta"].std(ddof=0), halved["meta"]

    meta = np.float32([3, 1])[::-1]
    got = shared.run(function, {"image": torch.ones(2), "meta": meta})
    assert [each.tolist() for each in (*got, meta)] == [[-0.5, -0.5], [2, 4], [2, 4]]
    with pytest.raises(opmux.TraceError, match="use isinstance"):
        shared.run(lambda x, y: -x if torch.is_tensor(y) else x, torch.ones(2), meta)
    for body in (lambda x, y: x + y.float(), lambda x, y: x + y[None].sum(dim=0) / y.size(0) * 2):
        assert shared.run(body, torch.ones(2), meta).tolist() == [3, 5]
    log = []
    with pytest.raises(opmux.TraceError, match="stores"):
        shared.run(lambda x, y: log.append(y) or -x, torch.ones(2), meta)
    assert not log


def test_results_go_where_they_are_asked_to(mux):
    @dataclasses.dataclass
    class Output:
        first: torch.Tensor
        rest: tuple

    def function(x):
        y = x + 1
        return Output(y, (y, x, x.T, x.max(1)))

    x = torch.rand(2, 3)
    out = Output(mux.share(x), (x * 0, x * 0, x.T * 0, (x[:, 0] * 0, torch.zeros(2).long())))
    for got in (mux.run(function, x), mux.run(function, x, out=out)):
        assert_close(vars(got), vars(function(x)))
    with mux.stream() as stream:
        handle = stream.keep(x)
        stream.submit(lambda x: x.mul_(2), handle)
        assert_close(vars(stream.fetch(stream.keep(function, handle))), vars(function(2 * x)))
        assert_close(vars(stream.run(function, handle)), vars(function(2 * x)))


def test_a_decorated_method_may_call_another(shared):
    class Base:
        @opmux.function
        def apply(self, x):
            return x + self.shift

    class Derived(Base):
        @opmux.function
        def apply(self, x):
            return super().apply(x) * self.other(x)

        other = Base.apply

    for shift in (1, 2):
        derived = Derived()
        derived.shift = shift
        assert shared.run(derived.apply, torch.ones(1)) == (1 + shift) ** 2


def test_a_registered_function_is_a_snapshot_for_any_sizes(shared):
    layers = nn.Sequential(nn.Linear(4, 6), nn.LayerNorm(6), nn.GELU(), nn.Unflatten(-1, (2, 3)))
    table = np.float32([1, 2, 3])

    def function(x, mask):
        y = layers(x).transpose(1, 2) * table * layers[0].bias.sum().item()
        mixed = (y @ y.mT + ops.ones_like(mask)[:, None, None]).softmax(-1) @ y
        return mixed.transpose(1, 2).flatten(2)[:, -1], torch.zeros_like(mask)

    name = shared.register("test.attention", function, torch.ones(1, 1, 4), torch.ones(1, 1))
    inputs = [(torch.rand(n, length, 4), torch.rand(n, length)) for n, length in ((1, 3), (5, 2))]
    with torch.no_grad():
        expected = [function(*each) for each in inputs]
        layers[0].weight.zero_()
    assert_close([shared.run(name, *each) for each in inputs], expected)
    with pytest.raises(opmux.InvalidArgument):
        shared.run(name, torch.ones(1, 1, 5), torch.ones(1, 1))
    name = shared.register("test.reads", lambda x: x / len(x), torch.ones(3, 1))
    with pytest.raises(opmux.InvalidArgument, match="must be"):  # len() fixes the size.
        shared.run(name, torch.ones(4, 1))


@pytest.mark.parametrize(
    "function", [lambda a, b: a.expand_as(b).sum(1), F.cosine_similarity, grows, torch.mul]
)
def test_a_registered_function_broadcasts_as_a_direct_call_or_refuses(shared, function):
    name = shared.register("test.pair", function, torch.ones(2, 3), torch.ones(2, 3))
    a, b = torch.rand(4, 5), torch.rand(4, 5)
    assert_close(shared.run(name, a, b), function(a, b))
    if function is torch.mul:
        assert_close(shared.run(name, a[:, :1], b), a[:, :1] * b)
    else:
        with pytest.raises(opmux.InvalidArgument):
            shared.run(name, a[:, :1], b)
    shared.unregister("test.pair")


SHAPE_FREE = """
x[:, :1], x[:, :3] * 2, x[:, 1:] + x[:, :1], x[-1], x[..., None, ::2].flatten(1), x.flip(1).cumsum(1)
x.flatten(), x.flatten(1), x.view(-1, 4), x.unflatten(2, (2, -1)).transpose(1, 2).flatten(0, 1)
x - x.mean(1, keepdim=True), x.var(2), x.max(1).values, x @ x.mT, F.normalize(x, dim=2), x.sum()
torch.stack([x, -x], 1), torch.cat([x, x], 1), x * y[..., None], F.pad(x, (0, 0, 1, 2)), y[:, 0]
x.clone().copy_(y[..., None]), torch.ones_like(y).cumsum(1), x.masked_fill(y[:, :, None] > 0.5, 0)
F.interpolate(x[:, None], (3, 3), mode="bilinear"), F.embedding((y * 4).long(), torch.eye(4))
"""  # noqa: E501


@pytest.mark.parametrize("expression", SHAPE_FREE.strip().splitlines())
@pytest.mark.parametrize("example", [(1, 1), (2, 2), (1, 5)], ids=str)
def test_a_registered_function_does_not_depend_on_its_examples_sizes(shared, expression, example):
    function = eval(f"lambda x, y: ({expression})")
    name = shared.register("test.sizes", function, torch.ones(*example, 4), torch.ones(example))
    try:
        for sizes in ((1, 1), (1, 3), (3, 1), (2, 2), (4, 7)):
            args = torch.rand(*sizes, 4), torch.rand(sizes)
            assert_close(shared.run(name, *args), function(*args))
    finally:
        shared.unregister("test.sizes")


STATEMENTS = [
    *COMMON,
    "{r} = torch.where({a} > 0, {a}, {b})",
    "{r} = torch.maximum({a}, {b}.flip(0))",
    "{r} = F.linear({a}.float(), w, w[0])",
    "{r} = {a} + {b}.max(1).values[:, None]",
    "{r} = {a}.add({b}, alpha=3).to(torch.int16)",
    "{r} = torch.cat([{a}[1:], {b}[:1]])",
    "{r} = {a}.clone(); {r}[{b} > 0] = k",
    "{r} = {a}; {r}[1:, 0] += 1",
    "{r} = {a}.T; w.add_(1)",
]
DTYPES = torch.float32, torch.float64, torch.int64, torch.int32, torch.int16, torch.uint8


def test_random_functions(shared, full):
    agreed = compared = 0
    for seed in range(600 if full else 60):
        draw = random.Random(seed)
        scope = {"torch": torch, "F": F, "state": types.SimpleNamespace()}
        function, text = random_function(draw, STATEMENTS, scope)
        dtypes, way = draw.choices(DTYPES, k=2), draw.choice(list(WAYS.values()))
        for side in (3, 4, 70):
            scope["state"].scale, k = draw.choice([2, 0.5]), draw.choice([1, 3, 2.5])
            theirs = [torch.randint(5, (side, side), dtype=each) for each in (*dtypes, DTYPES[0])]
            ours = [draw.choice([torch.clone, shared.share])(each) for each in theirs]
            try:
                scope["w"] = theirs[2]
                expected = function(*theirs[:2], k)
            except RuntimeError:
                continue
            compared += 1
            try:
                scope["w"] = ours[2]
                got = way(shared, function, *ours[:2], k)
            except opmux.Error:
                continue
            agreed += 1
            for a, b in zip((*got, *ours), (*expected, *theirs), strict=True):
                atol = 1e-5 * b.abs().max().item() * b.is_floating_point()
                assert_close(a, b, rtol=0, atol=atol, msg=f"seed {seed}:\n{text}")
    assert agreed > 0.85 * compared > 100


@pytest.mark.parametrize("scale", [0.7, 1.01, 1.2, 2.0, 2.2])
@pytest.mark.parametrize(
    ("mode", "shape"),
    [
        ("linear", [4]),
        ("bilinear", [40, 4]),
        ("trilinear", [4, 3, 9]),
        ("nearest", [4, 4]),
        ("nearest", [4, 200]),
    ],
)
def test_a_fractional_scale_resizes_as_pytorchs_kernels_do(shared, mode, shape, scale):
    x = torch.randn(2, 4, *shape)
    if mode == "linear":
        x[0, 0, 1] = -torch.inf

    def resize(x):
        return torch.nn.functional.interpolate(x, scale_factor=scale, mode=mode)

    torch.testing.assert_close(shared.run(resize, x), resize(x), equal_nan=True)
    if scale in (1.2, 2.2):
        module = torch.nn.Upsample(scale_factor=scale, mode=mode)
        name = shared.register("test.resize", module, torch.ones(2, 4, *[70] * len(shape)))
        torch.testing.assert_close(shared.run(name, x), resize(x), equal_nan=True)
        shared.unregister("test.resize")
