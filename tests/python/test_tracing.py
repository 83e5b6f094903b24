"""What is traced again, what is refused, and that every op is within reach."""

import builtins
import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import opmux
from opmux import ops
from opmux._numpy import tracer

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
ISINSTANCE = isinstance


@pytest.fixture
def traced(monkeypatch):
    """The names of the functions that have been traced. They cannot count that themselves, since
    one that changes a counter is traced at every call."""
    names, record = [], tracer._record
    monkeypatch.setattr(
        tracer,
        "_record",
        lambda name, *args, **how: names.append(name) or record(name, *args, **how),
    )
    return names


def test_every_built_in_op_has_a_function(shared):
    names = {op.name for op in shared.ops() if "." not in op.name and op.category != "planning"}
    assert len(names) > 100
    assert names <= set(vars(ops))


def test_one_trace_serves_all_shapes_and_numbers(mux, traced):
    function = opmux.function(lambda x, lr, step: (x * (lr / (1 - 0.9**step))).flatten(1)[:, 1:])
    for size, lr, step in [(1, 0.1, 1), (5000, 0.2, 2), (0, 0.3, 3)]:
        x = np.ones((size, 2, 3), np.float32)
        expected = np.full((size, 5), lr / (1 - 0.9**step), np.float32)
        assert_array_equal(mux.run(function, x, lr, step), expected, strict=True)
    assert len(traced) == 1
    mux.run(function, X.astype(np.float64), 0.1, 1)
    assert len(traced) == 2


def test_a_trace_that_read_a_shape_or_a_number_holds_only_for_that(shared, traced):
    by_shape = opmux.function(lambda x: x.sum() / x.shape[0])
    assert [shared.run(by_shape, np.ones(n, np.float32)) for n in (2, 3, 2)] == [1, 1, 1]
    by_value = opmux.function(lambda x, k: x * math.sqrt(k))
    assert [shared.run(by_value, np.array(1, np.float32), k) for k in (4.0, 9.0, 4.0)] == [2, 3, 2]
    by_branch = opmux.function(lambda x, k: x / (1 / k) if k != 0 else -x)
    assert [shared.run(by_branch, X[0, 0, 1:2], k)[0] for k in (2.0, 4.0, 0.0)] == [2, 4, -1]
    assert len(traced) == 6
    power = opmux.function(lambda x, k: x * 2**k)
    assert [shared.run(power, np.int32([4]), k)[0] for k in (1, -1)] == [8, 2]


def test_a_function_is_sent_once(own_daemon):
    mux = own_daemon.connect()
    sizes = []
    call = mux._connection.call
    mux._connection.call = lambda method, request, timeout: (
        sizes.append(len(request)) or call(method, request, timeout)
    )

    def long(x):
        for _ in range(100):
            x = x + 1
        return x

    assert [mux.run(long, np.array([i]))[0] for i in range(3)] == [100, 101, 102]
    assert [size > 1000 for size in sizes] == [True, False, False]


KEYS = [
    0, -1, (1, 2, 3), slice(1, None), (..., slice(None, None, 2)), (None, 1, ..., None),
    (slice(None), -2), (slice(-100, 100), slice(2, 1)), ..., (), [1, -1, 0], (0, 1, [3, -4]),
    (slice(None), np.array([[0, 1], [-1, 0]])), (..., np.array(-1)), [],
    (slice(0, 2**63), np.int8(1)), slice(None, None, -1), (0, ..., slice(-2, 0, -2)),
    (slice(None), 1, [0, 2]), ([0, 1], slice(None), 1),
]  # fmt: skip


@pytest.mark.parametrize("key", KEYS, ids=str)
def test_slicing(shared, key):
    assert_array_equal(shared.run(lambda x: x[key], X), X[key], strict=True)


def test_an_index_out_of_range_is_an_error_for_every_caller(shared):
    function = opmux.function(lambda x: x[2])
    name = shared.register("test.third", function, np.ones((3, 1), np.float32))
    shared.run(function, np.ones((3, 1), np.float32))
    for op in (function, name):
        with pytest.raises(opmux.InvalidArgument):
            shared.run(op, np.ones((2, 1), np.float32))


@pytest.mark.parametrize(
    ("op", "a", "b", "result"),
    [
        ("add", "u1", "i1", "i2"), ("add", "i8", "f2", "f2"), ("mul", "f4", "f8", "f8"),
        ("add", "?", "?", "?"), ("div", "i4", "i4", "f4"), ("add", "u1", 1, "u1"),
        ("add", "i8", 0.5, "f4"), ("mul", "f2", 0.5, "f2"), ("add", "?", 1, "i8"),
        ("add", "f4", np.array(1.0), "f4"), ("add", "i4", np.array(1.0), "f8"),
    ],
)  # fmt: skip
def test_promotion(shared, op, a, b, result):
    got = shared.run(op, np.ones(2, a), np.ones(2, b) if isinstance(b, str) else b)
    assert got.dtype == np.dtype(result)


def test_scalars_keep_their_precision_beside_halves_and_wrap_beside_integers(shared):
    assert shared.run("mul", np.float16([1000]), 1e-8)[0] == np.float16(1e-5)
    assert shared.run("eq", np.float16([0.1]), 0.1)[0]
    assert shared.run("add", np.uint8([1]), -2)[0] == 255
    assert shared.run("add", np.int64([0]), 2**62 + 1)[0] == 2**62 + 1


@pytest.mark.parametrize("length", [3, 10_000])
def test_in_place_methods_change_the_callers_tensors(mux, length):
    def swap(a, b):
        old = a.clone()
        a.copy_(b)
        b.zero_().add_(old)

    for make in (np.array, mux.share):
        a, b = make(np.full(length, 1, np.int32)), make(np.full(length, 2, np.int32))
        assert mux.run(swap, a, b) is None
        assert (set(a), set(b)) == ({2}, {1})
        assert set(mux.run(lambda p, q: p.add_(1) * q, a, a)) == {9}


def stale_view(x):
    row = x[0]
    x += 1
    return row


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (lambda x: x if x.sum() > 0 else -x, "cannot decide a branch"),
        (lambda x: np.asarray(x), "no elements yet"),
        (lambda x: x[0].add_(1), "cannot change in place"),
        (stale_view, "after its base changed"),
        (lambda x: x.long().add_(0.5), "cannot be stored in place"),
        (lambda x: x[x > 0], "for a mask"),
        (lambda x: x.__setitem__(0, 1), "cannot be assigned"),
        (lambda x: x.contiguous().add_(1), "cannot change in place"),
        (lambda x: x.sort(), "cannot trace sort$"),
        (lambda x: None, "returns no tensor"),
    ],
)
def test_what_cannot_be_traced_is_refused(shared, body, words):
    with pytest.raises(opmux.TraceError, match=words):
        shared.run(body, X.copy())


def test_a_mistyped_method_gets_the_nearest_name(shared):
    with pytest.raises(AttributeError, match="did you mean sigmoid"):
        shared.run(lambda x: x.sigmod(), X)


def test_an_op_for_all_shapes_may_not_read_one(shared):
    with pytest.raises(opmux.TraceError, match="reads a shape"):
        shared.register("test.mean", lambda x: x.sum() / x.numel(), X)


def test_a_method_runs_with_its_objects_weights(shared):
    class Scale:
        def __init__(self, by):
            self.by = np.float32([by])

        @opmux.function
        def apply(self, x):
            return self.by * x

    assert [shared.run(Scale(by).apply, X)[0, 0, 1] for by in (2, 3)] == [2, 3]


def test_an_overriding_method_stays_in_place(shared):
    class Base:
        @opmux.function
        def apply(self, x):
            return x + 1

    class Derived(Base):
        @opmux.function
        def apply(self, x):
            return super().apply(x) * 10

    derived = Derived()
    assert [shared.run(derived.apply, X)[0, 0, 1] for _ in range(2)] == [20, 20]


def test_values_pass_for_arrays(shared):
    def scale(batch):
        assert builtins.isinstance is ISINSTANCE
        for key, item in batch.items():
            batch[key] = item / 2 if isinstance(item, np.ndarray) else item
        return batch

    assert shared.run(scale, {"x": X, "name": "n"})["x"][0, 0, 1] == 0.5


def test_an_assignment_that_the_caller_would_miss_is_refused(shared):
    def step(state):
        state["m"] = state["m"] + 1
        return state["m"]

    with pytest.raises(opmux.TraceError, match="assigns to a list or dict"):
        shared.run(step, {"m": X})


def test_an_exception_that_a_number_raised_is_a_branch(shared):
    @opmux.function
    def divide(x, n):
        try:
            return x * np.float32(1) * (1 / n) * np.sqrt(n)
        except ZeroDivisionError:
            return x * 0

    assert [shared.run(divide, X, n)[0, 0, 1] for n in (0, 4, 0)] == [0, 0.5, 0]


def test_a_registered_op_refuses_inputs_unlike_its_examples(shared):
    name = shared.register("test.first", lambda x: x.float()[..., 0], X)
    for x in (X[0], X[None], X.astype(np.float16)):
        with pytest.raises(opmux.InvalidArgument, match="must be f32 of rank 3"):
            shared.run(name, x)
    for args in ([{"a": X}], [X, X]):
        with pytest.raises(opmux.TraceError, match="a separate example for each input"):
            shared.register("test.unclear", lambda *args: args, *args)


def test_results_may_not_overlap(mux):
    for x in (X.copy().ravel(), mux.share(X.ravel())):
        mux.run(lambda *xs: [x.add_(1) for x in xs], x[::2], x[1::2])
        with pytest.raises(opmux.InvalidArgument, match="same memory|overlap"):
            mux.run(lambda *xs: [x.add_(1) for x in xs], x[:5], x[4:])
        assert_array_equal(x, X.ravel() + 1)
