"""With NumPy arguments, a function gives what it gives when called directly, or raises."""

import collections
import copy
import dataclasses
import enum
import itertools
import operator
import random
import tracemalloc
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import opmux
from opmux import ops

ONES = np.ones(3, np.float32)
X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
SCALE = 2.0


def scaled(x):
    return x * SCALE


def test_a_changed_global_is_followed(run, monkeypatch):
    function = opmux.function(lambda x: scaled(x) + 1)
    for scale in (2.0, 3.0, -0.0, 2.0):
        monkeypatch.setitem(globals(), "SCALE", scale)
        assert_array_equal(run(function, ONES), function(ONES), strict=True)


@pytest.mark.parametrize("size", [3, 100_000])
def test_captured_state_is_followed(shared, size):
    class Layer:
        shift = 0.0

        def __call__(self, x):
            y = x * self.weight + self.weight.sum() + self.shift + config.bias + table["k"][0]
            return -y if self.training else y

    layer, config, table = Layer(), types.ModuleType("config"), {"k": [0]}
    layer.weight, layer.training, config.bias = np.ones(size, np.float32), False, 0
    x = np.ones(size, np.float32)
    prepared = shared.prepare(layer, x)
    for change in (
        lambda: None,
        lambda: layer.weight.fill(2),
        lambda: setattr(layer, "weight", 3 * x),
        lambda: setattr(layer, "training", True),
        lambda: setattr(Layer, "shift", 5.0),
        lambda: setattr(config, "bias", 7),
        lambda: table["k"].insert(0, 9),
    ):
        change()
        assert_array_equal(shared.run(layer, x), layer(x))
        assert_array_equal(prepared(), layer(x))


def test_a_captured_array_is_read_when_the_function_reads_it(shared):
    buffer = ONES.copy()

    def function(x):
        before = x * buffer
        buffer[:] += 1
        return before, x * buffer

    got = [[each[0] for each in shared.run(function, ONES)] for _ in range(3)]
    assert got == [[1, 2], [2, 3], [3, 4]]


GENERATOR = np.random.default_rng(0)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * np.random.rand(),
        lambda x: x + np.random.randn(1000),
        lambda x: x + GENERATOR.random(),
        lambda x: x[random.randrange(990) :][:1],
    ],
)
def test_each_call_and_each_item_draws_afresh(shared, function):
    random.seed(0)
    x, function = np.arange(1, 1001.0), opmux.function(function)
    results = [shared.run(function, x) for _ in range(4)] + shared.map(function, [x] * 4)
    assert len({each[0] for each in results}) == 8
    with pytest.raises(opmux.TraceError, match="draws random numbers"):
        shared.prepare(function, x)
    with pytest.raises(opmux.TraceError, match="draws random numbers"):
        shared.register("test.random", function, x)


def test_a_registered_op_may_not_have_a_generator_of_its_own(shared):
    with pytest.raises(opmux.TraceError, match="draws random numbers"):
        shared.register("test.random", lambda x: x * np.random.default_rng().random(), ONES)


def test_python_state_changes_at_each_call(shared):
    state = types.SimpleNamespace(flip=False, rates=[])

    def function(x, rate):
        state.flip = not state.flip
        state.rates.append(rate)
        return -x if state.flip else x

    assert [shared.run(function, ONES, 0.5)[0] for _ in range(4)] == [-1, 1, -1, 1]
    assert [type(each) for each in state.rates] == [float] * 4
    with pytest.raises(opmux.TraceError, match="changes Python's state"):
        shared.prepare(function, ONES, 0.5)


def test_storing_a_result_is_refused_and_spoils_nothing(run):
    class Centre:
        def __init__(self):
            self.mean, self.history = np.zeros(3, np.float32), []

        def __call__(self, x):
            self.mean = 0.5 * self.mean + 0.5 * x
            self.history.append((1, x))
            return x - self.mean

    centre = Centre()
    with pytest.raises(opmux.TraceError, match="stores a computed tensor"):
        run(centre, ONES)
    assert centre.history == []
    assert [centre(ONES)[0] for _ in range(3)] == [0.5, 0.25, 0.125]


@dataclasses.dataclass(slots=True)
class Slots:
    mean: float = 0.0


def test_a_stand_in_is_found_wherever_it_is_stored(shared):
    class Holder:
        last = None

    slots, queue, module, long = Slots(), collections.deque(), types.ModuleType("m"), [0] * 2000
    module.last = None

    def assigns(x):
        slots.mean = Holder.last = module.last = x * 2
        return x

    for function in (assigns, lambda x: queue.append(x) or x, lambda x: long.append(x) or x) * 2:
        with pytest.raises(opmux.TraceError, match="stores a computed tensor"):
            shared.run(function, ONES)
    assert (slots.mean, Holder.last, module.last, len(queue), len(long)) == (0, None, None, 0, 2000)


class Mode(enum.Enum):
    SCALED = 1

    def apply(self, x):
        return x * SCALE


def test_state_outside_a_dict_is_followed(shared, monkeypatch):
    counter, order, slots = itertools.count(), collections.OrderedDict(a=1, b=2), Slots()
    cases = [
        lambda x, mode: x * next(counter),
        lambda x, mode: x * pick([0, 1]),
        lambda x, mode: x * next(iter(order.values())),
        lambda x, mode: x * slots.mean,
        lambda x, mode: mode.apply(x),
    ]
    seen = []
    for i in range(2):
        pick, slots.mean = operator.itemgetter(i), i
        order.move_to_end("ba"[i])
        monkeypatch.setitem(globals(), "SCALE", i)
        seen.append([shared.run(each, ONES, Mode.SCALED)[0] for each in cases])
    assert seen == [[0, 0, 1, 0, 0], [1, 1, 2, 1, 1]]


def test_old_values_of_captured_arrays_are_let_go(shared):
    weights = [np.zeros(16384, np.float32) for _ in range(10)]
    function = opmux.function(lambda x: sum(x * each for each in weights))
    tracemalloc.start()
    for i in range(100):
        weights[0] += 1
        assert shared.run(function, ONES[:1])[0] == i + 1
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 << 20


def by_match(x, k):
    match x:
        case np.ndarray():
            return x + 1
    return x


def by_trying(x, k):
    try:
        return x.detach()
    except AttributeError:
        return x + 1


def by_exception(x, k):
    try:
        return x * float(x.sum())
    except TypeError:
        return x


@pytest.mark.parametrize(
    "function",
    [
        lambda x, k: x + 1 if type(k) is int else x,
        lambda x, k: x + 1 if isinstance(k, int) and np.isscalar(k) else x,
        lambda x, k: x + 1 if x.dtype.kind == "f" and np.issubdtype(x.dtype, np.floating) else x,
        lambda x, k: x.double() if hasattr(x, "double") else x + 1,
        lambda x, k: x if getattr(x, "detach", None) or hasattr(x, "dim") else x + 1,
        lambda x, k: x if getattr(x, "requires_grad", True) is False else x + 1,
        by_match,
        by_trying,
    ],
)
def test_a_branch_goes_the_same_way(run, function):
    assert_array_equal(run(function, ONES, 3), ONES + 1, strict=True)


def test_keys_that_compare_equal_are_told_apart(shared):
    function = opmux.function(lambda x, table: x * next(iter(table)))
    x = np.int8([100])
    for key in (2, 2.0, True, 1):
        assert_array_equal(shared.run(function, x, {key: None}), x * key, strict=True)


def test_an_update_that_another_argument_would_see_is_refused(run):
    def function(a, b):
        a += 1
        return b * 1

    a = ONES.copy()
    with pytest.raises(opmux.InvalidArgument, match="same memory"):
        run(function, a, a[:2])
    with pytest.raises(opmux.TraceError, match="both as an argument and as a captured array"):
        run(lambda x: function(x, x) * a, a)
    assert_array_equal(a, ONES)
    assert_array_equal(run(function, a, a), 2 * ONES)


def test_an_item_of_a_map_may_not_read_what_another_updates(shared):
    a, b = ONES.copy(), ONES.copy()
    with pytest.raises(opmux.InvalidArgument, match="another item of this map"):
        shared.map(lambda x, y: x.__iadd__(y), [a, b], [ONES, a])


def test_an_update_may_not_broadcast_its_target(shared):
    @opmux.function
    def function(a, b):
        c = a * 1
        c += b
        return c

    wide, narrow = np.ones((2, 3)), np.ones((2, 1))
    for _ in range(2):  # Before it has a trace, and after.
        with pytest.raises(opmux.Error, match="cannot be stored in place"):
            shared.run(function, narrow, wide)
        assert shared.run(function, wide, narrow).shape == (2, 3)
    name = shared.register("test.grows", function, wide, narrow)
    assert_array_equal(shared.run(name, wide, narrow), 2 * wide)
    with pytest.raises(opmux.InvalidArgument):
        shared.run(name, narrow, wide)


def test_alpha_and_value_scale_in_the_results_dtype(shared):
    assert shared.run("add", np.float32([0]), np.uint8([100]), alpha=10) == 1000
    small, total = np.float16([1e-3]), np.float32([0])
    shared.run(lambda t, s: t.addcmul_(s, s, value=1e-3), total, small)
    assert_allclose(total, 1e-9, rtol=1e-3)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x.std(), r"std\(ddof=0\).*std\(correction=1\)"),
        (lambda x: np.exp(x.var(1)), r"var\(ddof=0\).*var\(correction=1\)"),
        (lambda x: x.max(1)[0], r"max\(axis=1\).*max\(dim=1\)"),
        (lambda x: x.min(0) + 1, r"min\(axis=1\).*min\(dim=1\)"),
        (lambda x: x[1, :, [0, 2]], r"x\[1\]\[:, \[0, 2\]\]"),
        (lambda x: x[0].transpose(0, 1), "swapaxes"),
        (lambda x: x.cumsum(), r"axis=None.*dim=-1"),
        (lambda x: x.astype(np.uint8).sum(), "dtype=np.int64"),
        (lambda x: x.astype(np.uint8).__iadd__(x.astype(np.int64)), "does not store int64"),
        (lambda x: x if type(x) is np.ndarray else -x, "use isinstance"),
        (lambda x: by_exception(x, 0), "no elements yet"),
        (lambda x: x.sigmoid() if x.dtype != "f32" else x, "dtype was read before"),
        (lambda x: np.sort(x), "cannot trace numpy.sort"),
        (lambda x: np.add.reduce(x), "ufunc add.reduce"),
        (lambda x: np.zeros(4).__iadd__(x[0, 0]), "captured array cannot take"),
        (lambda x: x + {}["k"], "raised KeyError"),
    ],
)
def test_a_refusal_names_the_way_out(shared, function, words):
    with pytest.raises(opmux.TraceError, match=words):
        shared.run(function, X)


def test_one_spelling_of_pytorchs_gives_the_whole_function_pytorchs_meaning(shared):
    def late(x, total):
        total += x.sum()
        return (x / 255 + x.max(0)[0]).sigmoid()

    pixels, total = np.uint8([0, 255]), np.zeros((), np.int64)
    assert_array_equal(shared.run(late, pixels, total), np.float32([1, 1]), strict=True)
    assert total == 255
    assert shared.run(lambda x: ops.exp(x / 255), pixels).dtype == np.float32
    assert shared.run(lambda x: x / 255, pixels).dtype == np.float64
    assert shared.run(lambda x: x.std().float(), np.float32([1, 3])) == np.float32(2**0.5)
    assert shared.run(lambda x: (x.float().dtype == "f32", -x), pixels)[0] is True
    assert shared.run(lambda x: x.float().astype(x.dtype), np.int8([1])).dtype == np.int8
    assert shared.run(lambda x: x.max(1).indices, X[0]).tolist() == [3, 3, 3]
    assert shared.run(lambda x: x.transpose(0, 2).sum(dim=0) / x.size(0), X).shape == (3, 2)


USUAL = """
np.exp(x / 9) + np.log1p(x) - np.tanh(x) * np.sqrt(x) + np.maximum(x, k) + np.abs(-x) ** 0.5
x.sum(axis=1), x.mean(axis=(0, 2), keepdims=True), x.max(axis=1), x.min(), x.argmax(1), x.prod(0)
x.std(axis=0), np.std(x), np.var(x, 1, ddof=1), np.max(x, 1), np.cumsum(x), x.cumsum(1), x.any(0)
x.astype(np.int16), x.astype("f8") / 3, i / 60 - i[0] / 60, i * 0.5, i.mean(), i + x[0, 0, :2], i // k
np.where(x > k, x, 0), np.clip(x, 2, k), x.clip(None, k), np.round(x / 7, 2), np.isnan(x), ~(x > 3)
np.concatenate([x, x], axis=1), np.stack([i, i], -1), np.hstack([i, i]), np.vstack([i, i])
x.transpose(2, 0, 1), x.T, np.moveaxis(x, 0, -1), x.reshape(-1, 4), x.ravel(), x.flatten(), x[::-1]
np.expand_dims(x, 0).squeeze(0), np.flip(x, 1), np.pad(x, ((0, 0), (1, 2), (0, 1))), np.split(x, 2, 2)
x[0] @ x[1].T, np.dot(x[0], x[0, 0]), np.linalg.norm(x), np.linalg.norm(x, 1, axis=-1), x.size * x
np.zeros_like(x), np.ones_like(i, dtype=bool), np.take(x, [2, 0], 1), x * [1, 2, 3, 4], x[1, 2, 3]
x.astype("u1") > -1, x * np.where(X > 0, X, k), np.where(x > 0, k, x)
x * np.sqrt(k), x + np.float32(k), x * np.arange(4), np.arange(4.0) - x, x.shape[0], k + 1, "text"
"""  # noqa: E501


def assert_same(got, expected):
    assert type(got) is type(expected)
    if isinstance(expected, (list, tuple)):
        for pair in zip(got, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, (np.ndarray, np.generic)):
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        assert_allclose(got, expected, rtol=1e-5)
    else:
        assert got == expected


@pytest.mark.parametrize("expression", USUAL.strip().splitlines())
def test_numpys_usual_spellings(shared, expression):
    function = eval(f"lambda x, i, k: ({expression})")
    for k in (5, 7, 6.5, np.float32(4)):
        args = X, np.int64([1767000000, 1767000050]), k
        assert_same(shared.run(function, *args), function(*args))


def test_updates_in_numpys_spellings(run):
    def function(a, b, c):
        total = before = a.sum()
        total += 1
        old = copy.copy(a)
        a[:] = b
        np.multiply(b, old, out=b)
        c[c > 1] = 0
        return before, total

    ours, theirs = ([X[0, 0] + k for k in range(3)] for _ in range(2))
    assert_same((run(function, *ours), ours), (function(*theirs), theirs))


@dataclasses.dataclass
class Pair:
    first: np.ndarray
    rest: collections.OrderedDict


def test_containers_keep_their_types(run):
    got = run(lambda p: Pair(-p.first, p.rest), Pair(ONES, collections.OrderedDict(k=ONES)))
    assert (type(got), type(got.rest), got.first[0]) == (Pair, collections.OrderedDict, -1)


def test_the_tracer_needs_no_pytorch(python):
    script = """
        import sys, numpy as np, opmux
        opmux.connect().run(lambda x: opmux.ops.relu(np.exp(x)).sigmoid(), np.ones(3))
        print("torch" in sys.modules)
    """
    assert python(script) == "False\n"


def test_bincount_has_the_length_that_it_is_given(run):
    x, weights = np.array([2, 0, 2, 3]), np.float32([1, 2, 4, 8])
    counts, sums = run(
        lambda x, w: (opmux.ops.bincount(x, 5), opmux.ops.bincount(x, 4, w)), x, weights
    )
    assert (counts.tolist(), sums.tolist()) == ([1, 0, 2, 1, 0], [2, 0, 5, 8])
    with pytest.raises(opmux.InvalidArgument, match="3"):
        run(lambda x: opmux.ops.bincount(x, 3), x)
