"""--ops_dir takes a Triton model repository as it lies."""

import onnx_files
import pytest
from served import Served, as_json, policy

TYPICAL = """
# As Triton's own examples write it.
name: "Dense-Net"
platform: "onnxruntime_onnx"
max_batch_size : 8
input [ { name: "x" data_type: TYPE_FP32 format: FORMAT_NHWC dims: [ 5 ] } ]
output [
  { name: "z", data_type: TYPE_FP32, dims: [ -1 ], label_filename: "labels.txt" }
]
instance_group [ { count: 2 kind: KIND_GPU gpus: [ 0, 1 ] } ]
dynamic_batching { preferred_batch_size: [ 4, 8 ] max_queue_delay_microseconds: 100 }
optimization { execution_accelerators { cpu_execution_accelerator : [ { name : "openvino" } ] } }
parameters { key: "intra_op_thread_count" value: { string_value: "0" } }
model_warmup [ { name: "a" inputs { key: "x" value { data_type: TYPE_FP32 zero_data: true } } } ]
model_transaction_policy { decoupled: False }
"""
OPEN = "g (float[n, m] x) => (float[n, m] y, float[n, m] z) { y = Neg(x) z = Abs(x) }"


def lay_out(folder, config=None, versions=(1,), name="m", model=None):
    for version in versions:
        onnx_files.save(
            model or onnx_files.affine(version), folder / f"{name}/{version}/model.onnx"
        )
    if config is not None:
        (folder / name / "config.pbtxt").write_bytes(config.encode())
    return folder


def versions_of(folder):
    with Served(folder) as daemon:
        return [each["version"] for each in daemon.ask("POST", "/v2/repository/index")[1]]


@pytest.mark.parametrize(
    "text", [TYPICAL, "\ufeff" + TYPICAL.replace("\n", "\r\n")], ids=["", "windows"]
)
def test_a_typical_configuration_describes_the_model_and_the_rest_is_logged_once(tmp_path, text):
    lay_out(tmp_path, text, (1, 2), "Dense-Net", onnx_files.model_of(OPEN))
    with Served(tmp_path) as daemon:
        config = daemon.ask("GET", "/v2/models/Dense-Net/config")[1]
        (given,) = config["input"]
        assert (config["max_batch_size"], given["dims"], given["format"]) == (8, [5], "FORMAT_NHWC")
        assert daemon.ask("GET", "/v2/models/Dense-Net")[1]["inputs"][0]["shape"] == [-1, 5]
        reply = daemon.ask("POST", "/v2/models/Dense-Net/versions/2/infer", as_json(data=[-1, 2]))[
            1
        ]
        assert [(each["name"], each["data"]) for each in reply["outputs"]] == [("z", [1, 2])]
        ignored = (
            "dynamic_batching, instance_group, label_filename, model_warmup, optimization, param"
        )
        assert daemon.log().count(f"ignored: {ignored}") == 1


@pytest.mark.parametrize(
    "config, expected",
    [
        (None, ["1735689600"]),
        ("", ["1735689600"]),
        ("version_policy: { latest: { num_versions: 2 } }", ["10", "1735689600"]),
        ("version_policy: { all: {} }", ["0", "9", "10", "1735689600"]),
        ("version_policy: { specific: { versions: [0, 9] } }", ["0", "9"]),
    ],
)
def test_the_versions_are_those_that_triton_would_serve(tmp_path, config, expected):
    (lay_out(tmp_path, config, (0, 9, 10, 1735689600)) / "m/011").mkdir()
    assert versions_of(tmp_path) == expected


def test_a_model_may_be_a_folder_or_have_another_name_and_lie_beside_other_files(tmp_path):
    onnx_files.save(policy(), tmp_path / "a/4/model.onnx/model.onnx", data="weights")
    onnx_files.save(policy(), tmp_path / "b/5/net.onnx")
    (tmp_path / "b/config.pbtxt").write_text('default_model_filename: "net.onnx"')
    onnx_files.save(policy(), tmp_path / "c.onnx")
    (tmp_path / "notes/2024").mkdir(parents=True)
    assert versions_of(tmp_path) == ["4", "5", "1"]


@pytest.mark.parametrize(
    "config, words",
    [
        ('backend: "python"', 'its backend is "python"'),
        ('platform: "tensorrt_plan"', '"tensorrt_plan"'),
        ('platform: "ensemble" ensemble_scheduling { step [ { model_name: "a" } ] }', "ensemble"),
        (
            "sequence_batching { oldest { max_candidate_sequences: 4 } }",
            "setting sequence_batching",
        ),
        ('batch_input [ { target_name: "n" } ]', "setting batch_input"),
        ("model_transaction_policy { decoupled: true }", "setting model_transaction_policy"),
        ('input { name: "x" dims: [1, 3] reshape { shape: [ 3 ] } }', "setting reshape"),
        ('output { name: "y" reshape { shape: [ ] } }', "setting reshape"),
        ('input { name: "x" allow_ragged_batch: true }', "setting allow_ragged_batch"),
        ('name: "other"', "must be its folder's"),
        ("\nmax_batch: 4", 'line 2, .* no field named "max_batch"'),
        ('output [{ name: "y" }, { name: "y" }]', 'lists "y" twice'),
        ('output { name: "q" }', 'no tensor "q"'),
        ('input { name: "x" data_type: TYPE_FP16 }', r"TYPE_FP16.* the model has f32\[batch,3\]"),
        ('max_batch_size: 2 input { name: "x" dims: [-1, 3] }', "with its batch dimension"),
        ("version_policy { specific { versions: 7 } }", "version 7, which has no folder"),
        ('default_model_filename: "net.onnx"', "net.onnx is missing"),
    ],
)
def test_a_setting_that_would_change_results_stops_the_start(tmp_path, config, words):
    with pytest.raises(RuntimeError, match=f"--ops_dir: {tmp_path}/m.*{words}"):
        Served(lay_out(tmp_path, config))


def test_so_does_a_batch_size_that_the_model_cannot_take(tmp_path):
    fixed = onnx_files.model_of(OPEN.replace("n, m", "1, 3"))
    lay_out(tmp_path, 'max_batch_size: 8 input { name: "x" dims: 3 }', model=fixed)
    with pytest.raises(RuntimeError, match='the model fixes the rows of "x"'):
        Served(tmp_path)


def test_a_models_own_folder_is_told_from_a_repository(tmp_path):
    with pytest.raises(RuntimeError, match="name the folder above"):
        Served(lay_out(tmp_path, 'backend: "onnxruntime"') / "m")


def test_another_backends_file_stops_the_start_too(tmp_path):
    (tmp_path / "m/1").mkdir(parents=True)
    (tmp_path / "m/1/model.pt").touch()
    with pytest.raises(RuntimeError, match="only ONNX, and not model.pt"):
        Served(tmp_path)
