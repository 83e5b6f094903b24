"""NVIDIA's own client, unchanged, over gRPC and HTTP."""

import functools
import queue
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import gevent.ssl
import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from daemon import ROOT
from google.protobuf import descriptor_pb2
from keys import TOKEN, make_keys
from served import DATATYPES, TABLE, WEIGHT, Served, policy_inputs
from stacks import PATIENT, queued, together, wait_until_held
from tritonclient.grpc import service_pb2
from tritonclient.utils import InferenceServerException, np_to_triton_dtype


class Door:
    def __init__(self, kind, daemon, headers=None, **settings):
        self.grpc = kind == "grpc"
        self.api = tritonclient.grpc if self.grpc else tritonclient.http
        self.binary = {} if self.grpc else {"binary_data": kind == "binary"}
        self.address, self.settings = daemon.address if self.grpc else daemon.http, settings
        self.headers = headers

    def call(self, method, *arguments, **more):
        """With a client of its own, since the HTTP one stays on its thread."""
        with self.api.InferenceServerClient(self.address, **self.settings) as client:
            return getattr(client, method)(*arguments, headers=self.headers, **more)

    def get(self, what, *arguments):
        return self.call(f"get_{what}", *arguments, **({"as_json": True} if self.grpc else {}))

    def inputs(self, arrays):
        return [
            self.api.InferInput(name, x.shape, np_to_triton_dtype(x.dtype)).set_data_from_numpy(
                x, **self.binary
            )
            for name, x in arrays.items()
        ]

    def infer(self, model, arrays, outputs=(), **more):
        wanted = [self.api.InferRequestedOutput(name, **self.binary) for name in outputs]
        return self.call("infer", model, self.inputs(arrays), outputs=wanted or None, **more)

    def refuses(self, action, code, http_code, words):
        with pytest.raises(InferenceServerException) as caught:
            action()
        assert words in caught.value.message()
        assert caught.value.status() == (f"StatusCode.{code}" if self.grpc else str(http_code))


KINDS = "grpc", "binary", "json"


@pytest.fixture(params=KINDS)
def door(request, served):
    return Door(request.param, served)


def test_our_messages_and_methods_have_the_protocols_names_and_numbers(tmp_path):
    command = ["protoc", "-I", ROOT / "proto", "--include_imports", "-o", tmp_path / "set"]
    subprocess.run([*command, "inference/grpc_service.proto"], check=True)
    pool = service_pb2.DESCRIPTOR.pool

    def compare(ours, scope):
        theirs = descriptor_pb2.DescriptorProto()
        pool.FindMessageTypeByName(name := f"{scope}.{ours.name}").CopyToProto(theirs)
        fields = [
            {(f.name, f.number, f.type, f.label, f.type_name) for f in each.field}
            for each in (ours, theirs)
        ]
        assert fields[0] <= fields[1] if ours.name == "ModelStatistics" else fields[0] == fields[1]
        assert list(ours.enum_type) == list(theirs.enum_type)
        return 1 + sum(compare(each, name) for each in ours.nested_type)

    config, service = descriptor_pb2.FileDescriptorSet.FromString(
        (tmp_path / "set").read_bytes()
    ).file
    assert (
        sum(compare(each, "inference") for each in [*config.message_type, *service.message_type])
        > 60
    )
    values = pool.FindEnumTypeByName("inference.DataType").values
    assert [(v.name, v.number) for v in config.enum_type[0].value] == [
        (v.name, v.number) for v in values
    ]
    for method in service.service[0].method:
        theirs = pool.FindMethodByName(f"inference.GRPCInferenceService.{method.name}")
        assert method.input_type == f".{theirs.input_type.full_name}"
        assert method.output_type == f".{theirs.output_type.full_name}"


def test_health_and_descriptions(door):
    assert door.call("is_server_live") and door.call("is_server_ready")
    assert door.call("is_model_ready", "policy") and door.call("is_model_ready", "policy", "1")
    assert not door.call("is_model_ready", "absent") and not door.call(
        "is_model_ready", "policy", "2"
    )
    assert door.get("server_metadata")["name"] == "opmux"
    metadata = door.get("model_metadata", "policy")
    assert (metadata["name"], metadata["versions"]) == ("policy", ["1", "3"])
    tensors = [*metadata["inputs"], *metadata["outputs"]]
    assert [(x["name"], x["datatype"], list(map(int, x["shape"]))) for x in tensors] == [
        ("x", "FP32", [-1, 300]),
        ("ids", "INT64", [-1]),
        ("y", "FP32", [-1, 40]),
        ("best", "INT64", [-1]),
    ]
    config = door.get("model_config", "policy")
    config = config.get("config", config)
    assert config["max_batch_size"] == 128 and config["input"][0]["data_type"] == "TYPE_FP32"
    assert config["input"][0]["dims"] == ["300" if door.grpc else 300]
    index = door.get("model_repository_index")
    index = index["models"] if door.grpc else index
    assert [(x["version"], x["state"]) for x in index if x["name"] == "policy"] == [
        ("1", "READY"),
        ("3", "READY"),
    ]


@pytest.mark.parametrize("rows", [0, 1, 300])
def test_a_call_gets_the_bits_of_our_own_client(door, served, rows):
    given = policy_inputs(rows)
    with served.connect() as mux:
        y, best = mux.run("models.policy", *given.values())
    np.testing.assert_allclose(y, (given["x"] + TABLE[given["ids"]]) @ WEIGHT * 3, atol=1e-3)
    for outputs in (), ("best", "y"):
        result = door.infer("policy", dict(reversed(given.items())), outputs, request_id="né")
        assert result.as_numpy("y").tobytes() == y.tobytes()
        assert result.as_numpy("best").tolist() == best.tolist()
    response = result.get_response(as_json=True) if door.grpc else result.get_response()
    assert (response["model_name"], response["model_version"], response["id"]) == (
        "policy",
        "3",
        "né",
    )
    assert door.infer("policy", given, ["best"]).as_numpy("y") is None
    older = door.infer("policy", given, model_version="1").as_numpy("y")
    np.testing.assert_allclose(3 * older, y, atol=1e-3)


@pytest.mark.parametrize("datatype", DATATYPES)
def test_every_value_of_a_datatype_comes_back_as_it_went(door, datatype):
    dtype = np.dtype(DATATYPES[datatype][1])
    x = np.random.default_rng(0).integers(256, size=(50, 64), dtype=np.uint8).view(dtype)
    if dtype.kind == "b":
        x = x.view(np.uint8) > 127
    if dtype.kind == "f":
        x[np.isnan(x)] = np.nan
        x[0, :5] = np.nan, np.inf, -np.inf, -0.0, np.finfo(dtype).smallest_subnormal
    y = door.infer(f"echo_{datatype}", {"x": x}, ["y"]).as_numpy("y")
    assert y.dtype == dtype and y.tobytes() == x.T.tobytes()


def test_typed_contents_are_read_too(served):
    request = service_pb2.ModelInferRequest(model_name="echo_INT8")
    contents = request.inputs.add(name="x", datatype="INT8", shape=[1, 2]).contents
    with tritonclient.grpc.InferenceServerClient(served.address) as client:
        contents.int_contents[:] = -128, 127
        assert client._client_stub.ModelInfer(request).raw_output_contents == [b"\x80\x7f"]
        for values, words in ([1, 128], "does not fit INT8"), ([1], "int_contents has 1"):
            contents.int_contents[:] = values
            with pytest.raises(tritonclient.grpc.grpc.RpcError, match=words):
                client._client_stub.ModelInfer(request)


def test_bad_calls_name_their_cause(door):
    x, ids = policy_inputs().values()
    for model, arrays, outputs, words in [
        ("policy", {"x": x}, [], 'the input "ids" is missing'),
        ("policy", {"x": x, "id": ids}, [], 'no input "id"; it has "x", "ids"'),
        ("policy", {"x": x, "ids": ids}, ["z"], 'no output "z"'),
        ("policy", {"x": x, "ids": ids}, ["y", "y"], '"y" is named twice'),
        ("policy", {"x": x[:, :7], "ids": ids}, [], "f32[batch,300]"),
        ("policy", {"x": x.astype(np.float64), "ids": ids}, [], "f64"),
    ]:
        door.refuses(
            functools.partial(door.infer, model, arrays, outputs), "INVALID_ARGUMENT", 400, words
        )
    door.refuses(
        lambda: door.infer("policy", {"x": x, "ids": ids * 0 + 77}), "INVALID_ARGUMENT", 400, "77"
    )
    door.refuses(lambda: door.infer("add", {"x": x}), "NOT_FOUND", 404, 'no model "add"')
    door.refuses(
        lambda: door.get("model_config", "policy", "2"), "NOT_FOUND", 404, "it has 1.0.0, 3.0.0"
    )


def test_what_is_not_served_is_refused_by_name(door):
    given = policy_inputs()
    shared = door.inputs(given)
    shared[0].set_shared_memory("region", 1200)
    classes = [door.api.InferRequestedOutput("y", class_count=3)]
    for action, words in [
        (lambda: door.call("load_model", "policy"), "RepositoryModelLoad|models/policy/load"),
        (lambda: door.get("system_shared_memory_status"), "SystemSharedMemory|systemsharedmemory"),
        (lambda: door.get("trace_settings"), "TraceSetting|trace/setting"),
        (lambda: door.call("infer", "policy", shared), "shared_memory_region"),
        (
            lambda: door.call("infer", "policy", door.inputs(given), outputs=classes),
            "classification",
        ),
        (lambda: door.infer("policy", {"x": np.ones(1, np.uint32)}), "UINT32"),
    ]:
        door.refuses(action, "UNIMPLEMENTED", 501, words.split("|")[0 if door.grpc else -1])


def test_a_stream_is_refused_by_name(served):
    errors = queue.Queue()
    with tritonclient.grpc.InferenceServerClient(served.address) as client:
        client.start_stream(lambda result, error: errors.put(error))
        assert "does not serve ModelStreamInfer" in errors.get().message()


def test_a_registered_model_is_served_and_its_updates_too(door, served, repository):
    given = policy_inputs()
    with served.connect() as mux:
        mux.register("test.policy", repository / "policy/1/model.onnx")
        before = door.infer("test.policy", given).as_numpy("y")
        mux.update("test.policy", {"w": 2 * WEIGHT})
        result = door.infer("test.policy", given, model_version="1")
        mux.unregister("test.policy", "1.0.1")
    assert np.array_equal(result.as_numpy("y"), 2 * before) and "1.0.1" in str(
        result.get_response()
    )


def test_all_doors_are_stacked_together_and_counted(repository, served):
    calls = [policy_inputs(rows) for rows in (1, 2, 3, 4, 1)]
    calls[4]["ids"][0] = 77
    with Served(repository, *PATIENT) as daemon, daemon.connect() as mux, served.connect() as alone:
        doors = [Door(kind, daemon) for kind in KINDS]

        def through(door, given):
            return door.infer("policy", given, ["y"]).as_numpy("y")

        runs = [
            functools.partial(through, *each)
            for each in zip([*doors, None, doors[1]], calls, strict=True)
        ]
        runs[3] = lambda: mux.run("models.policy", *calls[3].values())[0]
        for count in (4, 4, 4, 5):
            before = sum(each.runs for each in mux.stats().models)
            results = together(mux, runs[:count])
            for result, given in zip(results, calls[:4], strict=False):
                assert result.tobytes() == alone.run("models.policy", *given.values())[0].tobytes()
            if count == 4:
                stacks = mux.stats().models[0].runs - before
        assert stacks == 1 and "77" in str(results[4])
        for door in doors:
            (counted,) = door.get("inference_statistics", "policy")["model_stats"]
            times = counted["inference_stats"]
            counts = counted["inference_count"], times["success"]["count"], times["fail"]["count"]
            assert list(map(int, counts)) == [41, 16, 1]
            assert int(times["success"]["ns"]) > 0
            assert abs(int(counted["last_inference"]) / 1000 - time.time()) < 600
        assert 'opmux_requests_total{method="ModelInfer",code="OK"} 12\n' in daemon.metrics()


@pytest.mark.parametrize("kind", KINDS)
def test_the_token_and_tls_guard_both_doors(kind, repository, tmp_path):
    keys, given = make_keys(tmp_path), policy_inputs()
    flags = f"--tls_cert={keys}/server.pem", f"--tls_key={keys}/server.key"
    flags += f"--tls_client_ca={keys}/ca.pem", f"--token_file={keys}/token"

    def door(name, token=None):
        files = f"{keys}/ca.pem", f"{keys}/{name}.key", f"{keys}/{name}.pem"
        if kind == "grpc":
            settings = dict(
                zip(("root_certificates", "private_key", "certificate_chain"), files, strict=True)
            )
        else:
            context = gevent.ssl.create_default_context(cafile=files[0])
            context.load_cert_chain(files[2], files[1])
            settings = {"ssl_context_factory": lambda **_: context}
        return Door(
            kind, daemon, token and {"authorization": f"Bearer {token}"}, ssl=True, **settings
        )

    with Served(repository, *flags) as daemon:
        assert door("client", TOKEN).infer("policy", policy_inputs(500)).as_numpy("y").shape == (
            500,
            40,
        )
        for token, words in (None, "needs a token"), ("x", "token is wrong"):
            guest = door("client", token)
            assert guest.call("is_server_ready")
            guest.refuses(
                functools.partial(guest.infer, "policy", given), "UNAUTHENTICATED", 401, words
            )
            guest.refuses(
                functools.partial(guest.get, "model_repository_index"),
                "UNAUTHENTICATED",
                401,
                words,
            )
        with pytest.raises((InferenceServerException, OSError)):
            door("stranger", TOKEN).infer("policy", given)
        assert TOKEN not in daemon.log()


@pytest.mark.parametrize("kind", KINDS)
def test_the_limits_hold_and_leave_no_memory_behind(kind, repository):
    with Served(repository, "--max_message=1MiB", "--memory_budget=1MiB") as daemon:
        door = Door(kind, daemon)
        for width, words in (300_000, "max"), (150_000, "--memory_budget"):
            x = {"x": np.ones((1, width), np.float32)}
            door.refuses(
                functools.partial(door.infer, "echo_FP32", x), "RESOURCE_EXHAUSTED", 413, words
            )
        assert door.infer("policy", policy_inputs()).as_numpy("y").shape == (1, 40)
        with daemon.connect() as mux:
            used = mux.stats().devices[0].memory_used_bytes
            for _ in range(50):
                door.infer("policy", policy_inputs())
            assert mux.stats().devices[0].memory_used_bytes < used + 50_000


def test_a_drain_answers_what_it_has_accepted(repository):
    with (
        Served(repository, *PATIENT) as daemon,
        daemon.connect() as mux,
        ThreadPoolExecutor() as pool,
    ):
        futures = [
            pool.submit(Door(kind, daemon).infer, "policy", policy_inputs()) for kind in KINDS
        ]
        wait_until_held(mux, futures)
        assert queued(mux) == 3
        assert daemon.stop(signal.SIGTERM) == 0
        assert [each.result().as_numpy("y").shape for each in futures] == [(1, 40)] * 3
