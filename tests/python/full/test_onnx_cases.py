"""The onnx package's node cases, each loaded as a model: it passes, or is refused by name."""

import collections
import re
import warnings

import ml_dtypes
import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases
from onnx.reference import ReferenceEvaluator

import opmux


def as_array(given):
    return (
        onnx.numpy_helper.to_array(given)
        if isinstance(given, onnx.TensorProto)
        else np.asarray(given)
    )


def compare(case, got, wanted):
    """With the case's own tolerance. For halves it is a few of their steps, as in ONNX's runner."""
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
    if got.dtype.kind in "biu":
        return np.testing.assert_array_equal(got, wanted)
    rtol = max(case.rtol, 2 * float(ml_dtypes.finfo(got.dtype).eps))
    return np.testing.assert_allclose(got.astype(float), wanted.astype(float), rtol, case.atol)


def run(mux, case, path):
    path.write_bytes(case.model.SerializeToString())
    op = mux.register("onnx.case", path)
    try:
        for inputs, outputs in case.data_sets:
            if re.match("test_logsoftmax_small_log_probability.*expanded", case.name):
                # These spell out log(sum(exp(x))), which cannot give the digits that they expect.
                outputs = ReferenceEvaluator(case.model).run(None, {"x": inputs[0]})
            results = mux.run(op, *map(as_array, inputs))
            results = results if isinstance(results, tuple) else [results]
            for got, wanted in zip(results, outputs, strict=True):
                compare(case, got, as_array(wanted))
    finally:
        mux.unregister("onnx.case")


def test_each_case_passes_or_is_refused_by_name(shared, tmp_path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases()
    passed, wrong, lacking = 0, [], collections.Counter()
    for case in cases:
        try:
            run(shared, case, tmp_path / "case.onnx")
            passed += 1
        except opmux.Unimplemented as refusal:
            lacking.update(
                re.sub(r" \(\d+\)", "", re.split("lacks:? ", str(refusal))[1]).split(", ")
            )
        except (AssertionError, opmux.Error) as error:
            wrong.append(f"{case.name}: {' '.join(str(error).split())[:300]}")
    print(f"{passed} of {len(cases)} cases pass. The others need: {dict(lacking.most_common())}")
    assert not wrong, "\n".join(wrong)
    assert passed >= 1400
