"""ONNX files as they really are, sound and broken, through each way to register one."""

import contextlib
import functools
import subprocess
import time

import numpy as np
import onnx
import pytest
from daemon import BIN, Daemon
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
    assert "scale (MatMul): matmul" in done.stderr and r"shift\x1b[31m (Add)" in done.stderr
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
