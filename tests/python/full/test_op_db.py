"""PyTorch's own samples of its ops: each gives PyTorch's result, or raises an opmux.Error.

Without --full, every eighth op runs, on a few samples.
"""

import collections
import itertools
import warnings

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_map_only

import opmux

pytestmark = pytest.mark.timeout(0)

DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "i64": torch.int64}
MIXED = [*DTYPES.values(), torch.float64, torch.float16, torch.int8, torch.uint8, torch.bool]
ARITHMETIC = """add sub rsub mul div true_divide floor_divide remainder fmod pow maximum minimum
    addcmul addcdiv lerp clamp where eq lt""".split()
# These give memory that nobody has written.
UNDEFINED = "empty empty_like empty_permuted empty_strided new_empty new_empty_strided".split()


def label(op):
    return f"{op.name}.{op.variant_test_name}".rstrip(".")


def finite(tensor):
    return tensor.double().nan_to_num(0, 0, 0)


def difference(ours, theirs, exact):
    """Why a leaf of the result is wrong, if it is. `exact` gives the result in f64."""
    if not torch.is_tensor(theirs):
        return None if ours is theirs or ours == theirs else f"{ours!r} is not {theirs!r}"
    try:
        return torch.testing.assert_close(ours, theirs, equal_nan=True)
    except AssertionError as error:
        alike = (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if not alike or not theirs.is_floating_point() or (wide := exact()) is None:
            return str(error)
        # The documented bound: at most 4 times PyTorch's error.
        rounded = wide.to(ours.dtype)
        special = ~ours.isfinite() | ~theirs.isfinite()
        fine = (ours == theirs) | (ours == rounded) | ours.isnan() & (theirs + rounded).isnan()
        errors = [(finite(each) - finite(wide))[~special].abs() for each in (ours, theirs)]
        slack = 4 * torch.finfo(ours.dtype).eps * finite(wide)[~special].abs()
        bound = 4 * errors[1].max() if errors[1].numel() else 0
        return None if fine[special].all() and (errors[0] <= bound + slack).all() else str(error)


def listed_choice(op, given, theirs):
    """Whether docs/ops.md lists the case among those where opmux decides for itself."""
    tensors = [each for each in tree_flatten(given)[0] if torch.is_tensor(each)]
    floats = [each for each in tensors if each.is_floating_point()]
    if op.name == "topk":  # Which of equal values it takes.
        return tensors[0].unique().numel() < tensors[0].numel()
    if op.name in ("byte", "char", "short", "to"):  # A cast saturates.
        return bool(floats) and not theirs.is_floating_point() and floats[0].min() < 0
    return False


def check(mux, op, function, given):
    """Gives "agrees", "refused", "invalid" if PyTorch refuses it, or what is wrong."""

    def copy(convert=lambda tensor: tensor):
        return tree_map_only(torch.Tensor, lambda each: convert(each.detach().clone()), given)

    def call(run, arguments):
        return tree_flatten((run(*arguments[0], **arguments[1]), arguments))[0]

    def exact(i):
        try:
            return call(op.op, copy(lambda x: x.double() if x.is_floating_point() else x))[i]
        except Exception:
            return None

    try:
        theirs = call(op.op, copy())
    except Exception:
        return "invalid"
    try:
        ours = call(lambda *args, **kwargs: mux.run(function, *args, **kwargs), copy())
    except opmux.Error:
        return "refused"
    if len(ours) != len(theirs):
        return "the results have other forms"
    for i, pair in enumerate(zip(ours, theirs, strict=True)):
        why = difference(*pair, lambda i=i: exact(i))
        if why and not listed_choice(op, given, theirs[0]):
            return f"{why}\nfor {str(given)[:600]}"
    return "agrees"


def tally(mux, op, samples):
    function = opmux.function(op.op)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        given = [((each.input, *each.args), each.kwargs) for each in samples]
        outcomes = collections.Counter(check(mux, op, function, each) for each in given)
    wrong = outcomes.keys() - {"agrees", "refused", "invalid"}
    assert not wrong, f"{label(op)}: {len(wrong)} wrong, such as: {min(wrong, key=len)}"
    return outcomes


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(("dtype", "least"), [("f32", 415), ("bf16", 350), ("i64", 268)])
def test_samples(shared, full, dtype, least):
    """An op agrees if all its samples do."""
    ops = [op for op in op_db if DTYPES[dtype] in op.supported_dtypes("cpu")]
    ops = [op for op in ops if op.name not in UNDEFINED][:: 1 if full else 8]
    agreeing, failures = 0, []
    for op in ops:
        samples = op.sample_inputs("cpu", DTYPES[dtype])
        try:
            outcomes = tally(shared, op, itertools.islice(samples, None if full else 3))
        except AssertionError as error:
            failures.append(str(error))
        else:
            agreeing += outcomes["agrees"] > 0 and not outcomes["refused"]
    print(f"{dtype}: {agreeing} of {len(ops)} ops agree on every sample")
    assert not failures, "\n\n".join(failures)
    assert agreeing >= least // (1 if full else 10)


@pytest.mark.parametrize("op", [op for op in op_db if op.name in ARITHMETIC], ids=label)
def test_arithmetic_on_reference_inputs(shared, full, op):
    for dtype in set(DTYPES.values()) & op.supported_dtypes("cpu"):
        samples = list(op.reference_inputs("cpu", dtype))
        assert tally(shared, op, samples[:: 1 if full else len(samples) // 3 + 1])["agrees"]


@pytest.mark.parametrize("op", [op for op in op_db if op.name in ARITHMETIC], ids=label)
def test_arithmetic_on_mixed_dtypes(shared, full, op):
    def convert(sample, first, rest):
        def to(tensor, dtype):
            return tensor if tensor.dtype is torch.bool else (tensor.abs() % 5 + 1).to(dtype)

        args = tree_map_only(torch.Tensor, lambda each: to(each, rest), sample.args)
        return type(sample)(to(sample.input, first), args, sample.kwargs)

    samples = [each for each in op.sample_inputs("cpu", torch.float32) if each.input.numel()]
    pairs = itertools.permutations(MIXED, 2)
    mixed = [convert(s, *pair) for s, pair in zip(itertools.cycle(samples), pairs)]
    outcomes = tally(shared, op, mixed[:: 1 if full else 14])
    assert outcomes["agrees"] or not outcomes["refused"]
