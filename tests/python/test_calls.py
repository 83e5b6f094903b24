"""Tensors on their way to the daemon and back."""

import asyncio
import pickle

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import opmux
from opmux._transport import wire

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@opmux.function
def normalize(img, mean, std):
    return ((img.float() / 255 - mean) / std).permute(2, 0, 1)


def test_numpy_in_numpy_out(mux):
    y = mux.run("add", X, 0.5)
    assert_array_equal(y, X + 0.5, strict=True)
    y += 1  # It is the caller's own.


def test_a_function_writes_to_shared_memory(mux):
    img = np.random.default_rng(0).integers(256, size=(224, 224, 3), dtype=np.uint8)
    mean, std = np.float32([0.4, 0.5, 0.6]), np.float32([0.2, 0.3, 0.4])
    out = mux.empty((3, 224, 224), "f32")
    assert mux.run(normalize, img, mean, std, out=out) is out
    assert_array_equal(out, ((img.astype(np.float32) / 255 - mean) / std).transpose(2, 0, 1))


@pytest.mark.parametrize("side", [0, 3, 1024, 1200])
def test_every_layout_is_read_right(mux, side):
    x = np.random.default_rng(0).standard_normal((side, side), np.float32)
    for home in (x, mux.share(x)):
        for view in (home, home.T, home[::-2, 1:], home[1:], home.astype(">f4"), home[:, :1]):
            assert_array_equal(mux.run("neg", view), -view)
    assert_array_equal(
        mux.run("neg", np.broadcast_to(X, (side, 2, 3))), -np.stack([X] * 1200)[:side]
    )


@pytest.mark.parametrize("length", [4, 10_000])
def test_out_may_have_any_layout(mux, length):
    x = np.arange(length, dtype=np.float32)
    for base in (np.zeros(2 * length, np.float32), mux.share(np.zeros(2 * length, np.float32))):
        mux.run("neg", x, out=base[::2])
        assert_array_equal(base[::2], -x)
        assert not base[1::2].any()


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "?", "bf16"])
def test_every_dtype_makes_the_round_trip(mux, dtype):
    x = X.astype(ml_dtypes.bfloat16 if dtype == "bf16" else dtype)
    assert_array_equal(mux.run("flip", x, dims=1), x[:, ::-1], strict=True)
    assert mux.run("flip", x[:1, :1].reshape(()), 0).shape == ()


def test_dlpack(mux):
    class Foreign:
        def __dlpack__(self, **options):
            return X.T.__dlpack__(**options)

        def __dlpack_device__(self):
            return X.__dlpack_device__()

    assert_array_equal(mux.run("neg", Foreign()), -X.T)


def test_lists_and_dicts_go_in_and_out(mux):
    def split(batch):
        return {"sum": batch["a"] + batch["b"][0], "rest": [batch["b"][1], None, (batch["a"].T,)]}

    got = mux.run(split, {"a": X, "b": [X, 2 * X]})
    assert_array_equal(got["sum"], 2 * X)
    assert_array_equal(got["rest"][0], 2 * X)
    assert got["rest"][1] is None
    assert_array_equal(got["rest"][2][0], X.T)
    values, indices = top = mux.run("topk", X, k=1)
    assert (values.tolist(), indices.tolist(), top.indices is indices) == (
        [[2], [5]],
        [[2]] * 2,
        True,
    )


def test_results_stay_as_they_are_while_others_come_and_go(shared):
    rng, held = np.random.default_rng(0), {}
    for i in range(200):
        held[i] = shared.run("add", np.zeros(rng.integers(4096, 300_000), np.int32), i)[5:]
        if rng.random() < 0.8:
            del held[rng.choice(list(held))]
    assert all((array == i).all() for i, array in held.items())


def test_shared_memory_is_reused_and_given_back(python):
    script = """
        import contextlib, gc, numpy as np, opmux
        gc.disable()
        regions = lambda: open("/proc/self/maps").read().count("memfd:opmux")
        with opmux.connect() as mux:
            for _ in range(50):
                mux.run("neg", np.ones(1 << 20, np.float32))
                with contextlib.suppress(opmux.InvalidArgument):
                    mux.run("index_select", np.ones(1 << 20, np.float32), np.array([-1]))
            print(regions())
        print(regions())
    """
    assert python(script).split() == ["2", "0"]


def test_map_is_one_call(mux):
    xs = [np.full(n, n, np.float32) for n in (1, 5000, 3)]
    before = mux.stats().batcher
    got = mux.map(lambda x, k, *, bias: x * k + bias, xs, [1, 2, 3.5], bias=X[0, 1:2])
    for x, k, y in zip(xs, [1, 2, 3.5], got, strict=True):
        assert_array_equal(y, x * np.float32(k) + 1)
    assert mux.stats().batcher.groups - before.groups <= 1
    assert mux.map("neg", []) == []


def test_one_bad_item_of_a_map_harms_no_other(mux):
    ones = np.ones(2, np.int32)
    columns = [ones] * 4, [ones, 0 * ones, np.ones(3, np.int32), ones]
    got = mux.map("floor_divide", *columns, return_exceptions=True)
    assert [type(each) for each in got[1:3]] == [opmux.InvalidArgument] * 2
    assert got[0].tolist() == got[3].tolist() == [1, 1]
    with pytest.raises(opmux.InvalidArgument, match="item 2: .*do not broadcast"):
        mux.map("floor_divide", *columns)


def test_submit_copies_its_arguments_at_once(mux):
    x = np.zeros(10_000, np.float32)
    futures = []
    for i in range(100):
        x[:] = i
        futures.append(mux.submit("neg", x))
    assert [future.result()[0] for future in futures] == [-i for i in range(100)]
    assert isinstance(mux.submit("remainder", X.astype(int), 0).exception(), opmux.InvalidArgument)


def test_a_prepared_call_reads_its_tensors_afresh(mux):
    def step(weight, grad, *, lr):
        weight -= grad * lr if lr > 0 else grad
        return weight.sum()

    weight, grad = mux.share(np.zeros(3, np.float32)), np.ones(3, np.float32)
    prepared = mux.prepare(step, weight, grad, lr=0.5)
    assert prepared() == -1.5
    grad *= 2
    assert [prepared(lr=0.25), prepared(), prepared(lr=-1.0), prepared(lr=1)] == [-3, -6, -12, -18]
    assert weight.tolist() == [-6] * 3


def test_a_repeated_call_reuses_its_bytes(shared):
    xs = [shared.share(X) for _ in range(50)]
    prepared = shared.prepare(lambda xs: [x.add_(1) for x in xs], xs)
    prepared()
    misses = wire.shared_input.cache_info()
    assert prepared()[49] is xs[49]
    assert wire.shared_input.cache_info() == misses
    assert_array_equal(xs[49], X + 2)


def test_explain_shows_fusion(mux):
    told = mux.explain(lambda x: (x * 2 + 1).relu().sum(), X)
    assert told.result == 36
    assert [list(step.ops) for step in told.steps] == [
        ["mul@1.0.0", "add@1.0.0", "relu@1.0.0"],
        ["sum@1.0.0"],
    ]
    assert str(told).startswith("mul add relu on cpu")
    assert mux.options(fast=True).explain("exp", X).steps[0].approximate


def test_asyncio(daemon):
    async def main():
        async with opmux.aio.connect(daemon.address, memory_socket=daemon.socket) as mux:
            big = np.ones(100_000, np.float32)
            got = await asyncio.gather(*[mux.run("mul", big, i) for i in range(50)])
            assert [each[-1] for each in got] == list(range(50))
            assert (await mux.map("neg", [X]))[0][1, 2] == -5
            assert (await (await mux.prepare("sum", X))()) == 15
            with pytest.raises(opmux.NotFound):
                await mux.run("nope", X)

    asyncio.run(main())
    asyncio.run(main())


def test_clients_and_functions_pickle(mux):
    mux.run("neg", X)
    copy, function = pickle.loads(pickle.dumps((mux.options(priority=3), normalize)))
    assert function is normalize
    assert copy.run("sum", X) == 15


def test_registered_ops_have_versions_and_weights(mux, daemon):
    weight = np.float32([[1, 0, 1]])
    mux.register("test.layer", lambda x: x @ weight.T, X, deprecation="use 2")
    name = mux.register("test.layer", lambda x, k: x @ weight.T * k, X, 10, version="2.0.0")
    weight[:] = 0
    other = daemon.connect()
    assert other.run(name, np.ones((4, 3), np.float32)).tolist() == [[20]] * 4
    assert other.run("test.layer", X).tolist() == [[20], [80]]
    with pytest.warns(FutureWarning, match="use 2"):
        assert other.run("test.layer@1", X).tolist() == [[2], [8]]
    with pytest.raises(opmux.AlreadyExists):
        mux.register("test.layer", lambda x: -x, X)
    with pytest.raises(opmux.InvalidArgument, match=r"f32\[2, 1\], but its tensor is f32\[3\]"):
        other.run(name, X, out=other.empty(3))
    mux.unregister("test.layer")
    mux.unregister("test.layer", "2.0.0")
    with pytest.raises(opmux.NotFound):
        mux.run(name, X)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda m: m.run("sofmax", X), opmux.NotFound, "softmax"),
        (lambda m: m.run("add", X, X.T), opmux.InvalidArgument, "do not broadcast"),
        (lambda m: m.run("sum", X, axis=1), opmux.InvalidArgument, "sum: .*axis"),
        (lambda m: m.run("sum", X, dim=2), opmux.InvalidArgument, "dim 2 is out of range"),
        (lambda m: m.run("neg", X.astype("c8")), opmux.InvalidArgument, "no dtype complex64"),
        (lambda m: m.run("neg", np.ma.array(X)), opmux.InvalidArgument, "masked"),
        (lambda m: m.run("neg", [1, 2]), opmux.TraceError, "not a list"),
        (lambda m: m.run("neg", object()), opmux.TraceError, "is a object"),
        (lambda m: m.run("neg", X, out=X.T.copy()), opmux.InvalidArgument, "cannot be written"),
        (lambda m: m.run("neg", X, out=[X]), opmux.InvalidArgument, "has a list"),
        (lambda m: m.run("lt", X.astype("u1"), 300), opmux.InvalidArgument, "does not fit u8"),
        (lambda m: m.options(device="cuda:9").run("neg", X), opmux.FailedPrecondition, "cuda:9"),
        (lambda m: m.unregister("add"), opmux.PermissionDenied, "built in"),
        (lambda m: m.map("add", [X], [X, X]), opmux.InvalidArgument, "one length"),
    ],
)
def test_errors_are_typed_and_name_their_cause(mux, call, error, words):
    with pytest.raises(error, match=words):
        call(mux)
