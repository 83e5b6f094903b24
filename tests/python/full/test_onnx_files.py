"""ONNX files as they really are, sound and broken, through each way to register one."""

import contextlib
import functools
import subprocess
import time

import numpy as np
import onnx
import pytest
from daemon import BIN, SANITIZED, Daemon
from onnx_files import affine, model_of, save

import opmux

X = np.ones((4, 3), np.float32)


def command(daemon, *arguments):
    return subprocess.run(
        [BIN / "opmux", *map(str, arguments)],
        env=daemon.environment(),
        capture_output=True,
        text=True,
        timeout=120,
    )


@pytest.fixture(params=["python", "command", "ops_dir"])
def load(request, daemon):
    """Registers a file as models.model. It gives a function that calls that, or raises OSError."""
    with contextlib.ExitStack() as stack:

        def load(path):
            mux = stack.enter_context(daemon.connect())
            try:
                if request.param == "ops_dir":
                    mux = stack.enter_context(Daemon(f"--ops_dir={path.parent}")).connect()
                    return functools.partial(mux.run, "models.model")
                if request.param == "python":
                    mux.register("models.model", path)
                elif (
                    done := command(daemon, "register", path, "--name", "models.model")
                ).returncode:
                    raise OSError(done.stderr)
            except (opmux.Error, RuntimeError) as error:
                raise OSError(str(error)) from None
            stack.callback(mux.unregister, "models.model")
            return functools.partial(mux.run, "models.model")

        yield load


def relocated(folder, location):
    path = save(affine(2), folder / "model.onnx", "model.onnx.data")
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = location
    path.write_bytes(model.SerializeToString())
    return path


def test_external_data_may_lie_below_the_model_or_beside_where_its_link_leads(load, tmp_path):
    path = relocated(tmp_path / "blobs", "model.onnx_data")
    snapshot = tmp_path / "snapshots" / "main"
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to(path)
    (snapshot / "model.onnx_data").symlink_to(tmp_path / "blobs" / "model.onnx.data")
    assert (load(snapshot / "model.onnx")(X) == 7).all()


@pytest.mark.parametrize("way", ["parent", "absolute", "link"])
def test_external_data_elsewhere_is_refused(load, tmp_path, way):
    secret = tmp_path / "secret"
    secret.write_bytes(bytes(1000))
    location = {"parent": "../secret", "absolute": str(secret), "link": "link.data"}[way]
    path = relocated(tmp_path / "model", location)
    (path.parent / "link.data").symlink_to(secret)
    with pytest.raises(OSError, match="model.onnx: its data file .* lies outside its folder"):
        load(path)


def nested(depth, calls=1):
    body = " ".join(f"t{i + 1} = own.f{{}}(t{i})" for i in range(calls))
    heading = '<domain: "own", opset_import: ["": 20, "own": 1]>'
    functions = [
        f"{heading} f{i} (t0) => (t{calls}) {{ {body.replace('{}', str(i + 1))} }}"
        for i in range(depth)
    ]
    last = f"{heading} f{depth} (a) => (b) {{ b = Neg(a) }}"
    return model_of(
        f"g (float[2] x) => (float[2] y) {{ y = own.f0(x) }} {' '.join(functions)} {last}"
    )


def short_tensor():
    model = affine(1)
    model.graph.initializer[0].raw_data = bytes(20)
    return model


def graph(nodes, **initializers):
    return model_of(f"g (float[N] x) => (float[M] y) {{ {nodes} }}", **initializers)


HUGE = np.array([1 << 38])
BROKEN = {
    "it is empty": lambda: b"",
    "cut short": lambda: affine(1).SerializeToString()[:-30],
    "no ONNX model": lambda: b"<!DOCTYPE html><html>",
    "Git LFS pointer": lambda: b"version https://git-lfs.example/spec/v1\noid sha256:0\nsize 9\n",
    "cycle": lambda: graph("a = Add(x, y) y = Neg(a)"),
    '"z.*" is no input': lambda: graph("y = Neg(z)"),
    "takes 24 bytes, but it has 20": short_tensor,
    "nest more than 64": lambda: nested(1000),
    "more than 65536 nodes": lambda: nested(30, calls=2),
    "needs 1 TiB": lambda: graph("y = ConstantOfShape(s)", s=HUGE),
    "needs . TiB": lambda: graph("y = Range(a, b, c)", a=0, b=HUGE[0], c=1),
    r"lacks: NonZero \(2\), own.Thing \(1\)": lambda: graph(
        "a = NonZero(x) b = NonZero(x) y = own.Thing(a, b)"
    ),
    "lacks: Relu with alpha": lambda: graph("y = Relu<alpha = 2.0>(x)"),
    r"call eval\(\)": lambda: graph("y = Dropout(x, r, t)", r=np.float32(0.5), t=True),
}


@pytest.mark.parametrize("cause", BROKEN)
def test_a_broken_file_is_refused_quickly_with_its_name_and_the_cause(load, tmp_path, cause):
    made = BROKEN[cause]()
    (tmp_path / "model.onnx").write_bytes(
        made if isinstance(made, bytes) else made.SerializeToString()
    )
    with pytest.raises(OSError, match=f"model.onnx: .*{cause}".replace('"', ".?.")):
        load(tmp_path / "model.onnx")


@pytest.mark.parametrize(("size", "cause"), [(None, "is missing"), (10, "has 10 bytes, but")])
def test_a_data_file_must_be_whole(load, tmp_path, size, cause):
    path, data = save(affine(1), tmp_path / "model.onnx", "w.data"), tmp_path / "w.data"
    data.write_bytes(bytes(size)) if size else data.unlink()
    with pytest.raises(OSError, match=f"model.onnx: its data file .*w.data.* {cause}"):
        load(path)


def test_functions_branches_and_unordered_nodes(shared, tmp_path):
    text = """g (float[N] x, float[1] unit) => (float[N] y) {
        y = If(long) <then_branch = a () => (float[N] r) { r = own.scaled<by = 3.0>(x) },
                      else_branch = b () => (float[N] r) { r = own.scaled(x) }>
        long = Greater(size, two)  size = Size(x)  two = Constant<value_int = 2>()
    }
    <domain: "own", opset_import: ["": 20]> scaled <by: float = 10.0> (a) => (b) {
        factor = Constant<value_float: float = @by>()  b = Mul(a, factor)
    }"""
    op = shared.register(
        "test.branches", save(model_of(text, unit=np.ones(1, np.float32)), tmp_path / "m.onnx")
    )
    assert [shared.run(op, np.ones(n, np.float32))[0] for n in (3, 2, 3)] == [3, 10, 3]


def test_an_input_that_decides_a_shape_is_part_of_the_plans_key(mux, tmp_path):
    text = "g (float[6] x, int64[2] shape) => (float[A, B] y) { y = Reshape(x, shape) }"
    op, x = (
        mux.register("test.reshaping", save(model_of(text), tmp_path / "m.onnx")),
        np.ones(6, np.float32),
    )
    shape = mux.share(np.array([2, 3]))
    step = mux.prepare(op, x, shape)
    for sizes in [(2, 3), (3, 2), (2, 3), (6, 1), (3, 2)]:
        shape[:] = sizes
        assert mux.run(op, x, np.array(sizes)).shape == step().shape == sizes
    misses = mux.stats().registry.cache_misses
    with pytest.raises(opmux.InvalidArgument, match=r"node y \(Reshape\).* does not fit 6"):
        mux.run(op, x, np.array([4, 2]))
    assert mux.stats().registry.cache_misses == misses


def test_a_wrong_call_names_the_input_and_what_it_takes(shared, tmp_path):
    op = shared.register("test.typed", save(affine(1), tmp_path / "m.onnx"))
    for x in (X[:, :2], X.astype(float), X[0]):
        with pytest.raises(
            opmux.InvalidArgument, match=r'input 0 \("x"\): it is .* but must be f32\[batch,3\]'
        ):
            shared.run(op, x)
    with pytest.raises(opmux.InvalidArgument, match=r"takes the inputs \(x\), but was given 0"):
        shared.run(op)


def test_the_command_line_shows_and_runs_a_model(own_daemon, tmp_path):
    model = affine(2)
    model.graph.node[1].name = "shift\x1b[31m"
    done = command(own_daemon, "register", save(model, tmp_path / "m.onnx"), "--name", "a.b")
    assert (
        done.stdout == "registered a.b@1.0.0\n"
        and "restarts" in done.stderr
        and "--ops_dir" in done.stderr
    )
    shown = command(own_daemon, "ops", "a.b").stdout
    assert all(
        each in shown for each in ("input x: f32[batch,3]", "output y: f32[batch,2]", "weights: ")
    )
    np.save(tmp_path / "x.npy", X)
    done = command(
        own_daemon, "run", "a.b", tmp_path / "x.npy", "-o", tmp_path / "y.npy", "--explain"
    )
    assert "scale (MatMul), " in done.stderr and r"shift\x1b[31m (Add)" in done.stderr
    assert (np.load(tmp_path / "y.npy") == 7).all()
    assert "--name" in command(own_daemon, "register", tmp_path / "m.onnx").stderr


def test_initializers_are_updated_by_name_and_come_back_after_a_restart(own_daemon, tmp_path):
    mux = own_daemon.connect()
    mux.register("test.onnx", path := save(affine(1), tmp_path / "m.onnx", "m.data"))
    path.unlink()
    assert mux.update("test.onnx", {"b": np.zeros(2, np.float32)}) == "test.onnx@=1.0.1"
    own_daemon.restart()
    answer = mux.explain("test.onnx", X)
    assert (answer.result == 3).all() and answer.version == "1.0.1"


def test_a_model_far_above_the_message_size_is_held_once(tmp_path, full):
    side = 23171 if full else 4096  # 2 GiB, or 64 MiB.
    size = 4 * side * side
    model = model_of(f"g (int64[N] ids) => (float[N, {side}] y) {{ y = Gather(w, ids) }}")
    weight = model.graph.initializer.add(name="w", dims=[side, side], data_type=1, data_location=1)
    weight.external_data.add(key="location", value="m.data")
    with open(tmp_path / "m.data", "wb") as data:
        data.seek(size - 4)
        data.write(np.float32(5).tobytes())
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    with Daemon("--max_message=256KiB", f"--memory_budget={size * 3 // 2}") as daemon:
        done = command(daemon, "register", tmp_path / "m.onnx", "--name", "big.table")
        assert done.returncode == 0 and (not full or "sent 1024 of 2048 MiB" in done.stderr)
        mux = daemon.connect(memory_socket="")
        assert mux.run("big.table", np.array([-1]))[0, -1] == 5
        assert size < mux.stats().devices[0].memory_used_bytes < size + (1 << 20)
        with pytest.raises(opmux.ResourceExhausted, match="--memory_budget"):
            mux.register("big.second", tmp_path / "m.onnx")
        mux.unregister("big.table")
        deadline = time.monotonic() + 5
        while mux.stats().devices[0].memory_used_bytes:
            assert time.monotonic() < deadline


@pytest.mark.parametrize("scale", [0.1, 0.2, 1 / 3, 0.4, 0.6, 1.2])
def test_resizing_takes_the_scale_that_was_meant(mux, tmp_path, scale):
    text = """g (float[30] x) => (float[N] y) {
        y = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, "", s) }"""
    op = mux.register(
        "test.scale", save(model_of(text, s=np.float32([scale])), tmp_path / "m.onnx")
    )
    got = mux.run(op, np.arange(30, dtype=np.float32))
    mux.unregister("test.scale")
    assert got.tolist() == [int(i / scale + 1e-9) for i in range(round(30 * scale))]


def test_an_update_that_would_fail_the_recent_calls_is_refused(shared, tmp_path):
    model = model_of("g (float[6] x) => (float[A, B] y) { y = Reshape(x, s) }", s=np.array([2, 3]))
    shared.register("test.unfit", save(model, tmp_path / "m.onnx"))
    with pytest.raises(opmux.InvalidArgument, match="with the new weights"):
        shared.update("test.unfit", {"s": np.array([2, 4])})
    assert shared.run("test.unfit", np.ones(6, np.float32)).shape == (2, 3)


def test_an_update_is_refused_if_there_is_no_room_for_what_it_folds(tmp_path):
    w = np.ones(7 << 20, np.float32)
    model = model_of("g (int64[1] i) => (float[1] y) { t = Neg(w) y = Gather(t, i) }", w=w)
    with Daemon("--memory_budget=128MiB") as daemon, daemon.connect() as mux:
        mux.register("test.tight", save(model, tmp_path / "m.onnx", "m.data"))
        with pytest.raises(opmux.ResourceExhausted, match="with the new weights"):
            mux.update("test.tight", {"w": 2 * w})
        assert mux.run("test.tight", np.array([0])) == -1


def test_slices_of_one_folded_value_share_its_memory(own_daemon, tmp_path):
    slices = " ".join(
        f"s{i} = Slice(t, b{i}, b{i + 1}) x{i + 1} = Add(x{i}, s{i})" for i in range(300)
    )
    bounds = {f"b{i}": np.array([i]) for i in range(301)}
    text = f"g (float[1] x0) => (float[1] x300) {{ t = Neg(w) {slices} }}"
    model = model_of(text, w=np.ones(1 << 18, np.float32), **bounds)
    mux = own_daemon.connect()
    mux.register("test.slices", save(model, tmp_path / "m.onnx"))
    assert mux.run("test.slices", np.float32([0])) == -300
    assert 2 << 20 < mux.stats().devices[0].memory_used_bytes < 4 << 20
    assert SANITIZED or own_daemon.resident_mib() < 150


def test_a_repeated_calls_large_result_may_take_its_shape_from_an_input(mux, tmp_path):
    text = "g (float[n] x, int64[2] to) => (float[a, b] y) { y = Reshape(x, to) }"
    mux.register("test.shaped", save(model_of(text), tmp_path / "model.onnx"))
    x = np.arange(60_000, dtype=np.float32)
    for shape in [(200, 300)] * 5 + [(300, 200), (200, 300)] * 3:
        np.testing.assert_array_equal(
            mux.run("test.shaped", x, np.array(shape)), x.reshape(shape), strict=True
        )
    mux.unregister("test.shaped")
