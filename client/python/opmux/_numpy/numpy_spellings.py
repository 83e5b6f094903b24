"""NumPy's ufuncs, functions and methods, with NumPy's meaning.

Each raises a plain TypeError for arguments that only PyTorch's namesake takes, and `Ambiguous`
where both take them and compute different things.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opmux._core.dtypes import FLOATS, name_of
from opmux._graph.graph import current
from opmux._graph.shapes import axis as from_start
from opmux._graph.symbol import Symbol, cast, clone, is_number, lift
from opmux._numpy.dialect import Ambiguous
from opmux._numpy.promotion import operand, result_dtype
from opmux._numpy.torch_spellings import copy_into
from opmux._ops import OPS, ops
from opmux._ops.indexing import is_integer
from opmux._ops.promotion import dtype_of
from opmux.errors import TraceError

Function = Callable[..., Any]

_SAME = """add floor_divide remainder fmod maximum minimum sign square sqrt reciprocal exp exp2
    expm1 log log2 log10 log1p sin cos tan sinh cosh tanh floor ceil trunc isnan isinf isfinite
    logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor matmul"""
_RENAMED = """subtract:sub multiply:mul divide:div true_divide:div power:pow negative:neg
    absolute:abs fabs:abs rint:round invert:bitwise_not arcsin:asin arccos:acos arctan:atan
    arctan2:atan2 arcsinh:asinh arccosh:acosh arctanh:atanh equal:eq not_equal:ne less:lt
    less_equal:le greater:gt greater_equal:ge"""
UFUNCS = {each.split(":")[0]: each.split(":")[-1] for each in f"{_SAME} {_RENAMED}".split()}
_GIVE_BOOL = "eq ne lt le gt ge isnan isinf isfinite logical_and logical_or logical_xor logical_not"


def _fresh(result: Any) -> Any:
    """A new array, or a scalar if it has no dimensions."""
    made: Any = clone(result)
    made.is_scalar = made.ndim == 0
    return made


def elementwise(op: str, like: Function, *given: Any) -> Any:
    """`like` is the ufunc or the operator."""
    operands = [operand(each) for each in given]
    if op == "matmul":
        like = np.multiply  # It has the same result types, and takes the examples.
    dtype = result_dtype(like, operands)
    if op in _GIVE_BOOL.split():
        dtype = result_dtype(np.result_type, operands)
        if dtype not in FLOATS and any(map(is_number, operands)):
            dtype = "i64"  # NumPy compares u8 with -1 as it should.
    if op == "reciprocal" and dtype not in FLOATS:
        raise TraceError("opmux cannot trace np.reciprocal of integers; use 1 // x")
    inputs: list[Any] = [cast(each, dtype) for each in operands]
    if op == "pow" and type(operands[1]) in (int, float) and operands[1] in (2, 0.5):
        inputs[1] = operands[1] if dtype in FLOATS else 2
    return _fresh(OPS[op](*inputs))


def _no_out(out: Any) -> None:
    if isinstance(out, (Symbol, np.ndarray)):
        raise TraceError("opmux cannot trace out= here; use the result")
    if out is not None:
        raise TypeError("out must be an array")


def _axes(axis: Any) -> Any:
    if not (axis is None or is_integer(axis) or isinstance(axis, tuple)):
        raise TypeError("axis must be an integer or a tuple")
    return axis


def _dtype(dtype: Any) -> str:
    return name_of(np.dtype(dtype))


def _accumulation(name: str) -> Function:
    def accumulate(
        a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False
    ) -> Any:
        _no_out(out)
        x, axis = lift(a), _axes(axis)
        wanted = result_dtype(functools.partial(getattr(np, name), dtype=dtype), [x])
        if name == "mean" and wanted not in FLOATS:
            raise TraceError("opmux cannot trace a mean in an integer dtype")
        return _fresh(cast(OPS[name](cast(x, wanted), axis, bool(keepdims)), wanted))

    return accumulate


def _reduction(op: str) -> Function:
    def reduce(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
        _no_out(out)
        x = cast(a, "bool") if op in ("all", "any") else lift(a)
        x = cast(x, "u8") if op.startswith("arg") and dtype_of(x) == "bool" else x
        return _fresh(OPS[op](x, _axes(axis), bool(keepdims)))

    return reduce


def _spread(op: str) -> Function:
    def spread(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        ddof: Any = 0,
        keepdims: bool = False,
    ) -> Any:
        _no_out(out)
        x = cast(a, result_dtype(functools.partial(np.var, dtype=dtype), [lift(a)]))
        return _fresh(OPS[op](x, _axes(axis), keepdim=bool(keepdims), correction=ddof))

    return spread


def _cumsum(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    _no_out(out)
    wanted = result_dtype(functools.partial(np.cumsum, dtype=dtype), [lift(a)])
    x = ops.flatten(a) if axis is None else a
    return cast(ops.cumsum(cast(x, wanted), 0 if axis is None else axis), wanted)


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    rank = lift(x).ndim if axis is None else len(axis) if isinstance(axis, tuple) else 1
    if rank != 1 and ord not in (None, "fro"):
        raise TraceError("opmux can trace no matrix norm but Frobenius's")
    values = cast(x, result_dtype(np.linalg.norm, [lift(x)]))
    return _fresh(ops.norm(values, 2 if ord is None else ord, axis, bool(keepdims)))


def _where(condition: Any, x: Any, y: Any) -> Any:
    given = [operand(x), operand(y)]
    dtype = result_dtype(functools.partial(np.where, np.ones(1, bool)), given)
    return ops.where(cast(operand(condition), "bool"), *[cast(each, dtype) for each in given])


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    bounds = [min if a_min is None else a_min, max if a_max is None else a_max]
    given = [None if each is None else operand(each) for each in (a, *bounds)]
    dtype = result_dtype(np.clip, given)
    return _fresh(ops.clamp(*[None if each is None else cast(each, dtype) for each in given]))


def _round(a: Any, decimals: int = 0) -> Any:
    x = cast(a, result_dtype(np.round, [lift(a)]))
    if decimals == 0:
        return _fresh(ops.round(x))
    if dtype_of(x) not in FLOATS or decimals < 0:
        raise TraceError("opmux can trace round only of floats, and with decimals of 0 or more")
    scale = cast(10.0**decimals, dtype_of(x))
    return _fresh(ops.div(ops.round(ops.mul(x, scale)), scale))


def _dot(a: Any, b: Any) -> Any:
    x, y = lift(operand(a)), lift(operand(b))
    if not x.ndim or not 0 < y.ndim <= 2:
        raise TraceError("opmux can trace dot only of vectors and matrices; use * or @")
    return elementwise("matmul", np.matmul, x, y)


def _joined(op: Function, arrays: Sequence[Any], axis: Any = 0) -> Any:
    parts = [lift(operand(each)) for each in arrays]
    dtype = result_dtype(lambda *each: np.result_type(*[x.dtype for x in each]), parts)
    parts = [cast(ops.flatten(each) if axis is None else each, dtype) for each in parts]
    return op(parts, 0 if axis is None else axis)


def _at_least(rank: int, arrays: Sequence[Any]) -> list[Any]:
    parts = [lift(operand(each)) for each in arrays]
    return [ops.index(each, (None,) * max(rank - each.ndim, 0)) for each in parts]


def _hstack(tup: Sequence[Any]) -> Any:
    parts = _at_least(1, tup)
    return _joined(ops.cat, parts, min(parts[0].ndim - 1, 1))


def _split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    edges = indices_or_sections
    if is_integer(edges):
        size = lift(ary).shape[axis]
        if size % edges:
            raise TraceError(f"split: {size} is no multiple of {edges}")
        edges = [size // edges * i for i in range(1, edges)]
    return [ops.slice(ary, axis, *each) for each in zip([0, *edges], [*edges, None], strict=True)]


def _transpose(a: Any, axes: Any = None) -> Any:
    order = reversed(range(lift(a).ndim)) if axes is None else axes
    return ops.permute(a, list(order))


def _moveaxis(a: Any, source: int, destination: int) -> Any:
    rank = lift(a).ndim
    order = list(range(rank))
    order.insert(from_start(destination, rank), order.pop(from_start(source, rank)))
    return ops.permute(a, order)


def _squeeze(a: Any, axis: Any = None) -> Any:
    dims = () if axis is None else axis if isinstance(axis, tuple) else (axis,)
    if any(lift(a).shape[each] != 1 for each in dims):
        raise Ambiguous(
            "NumPy squeezes only the size 1; for PyTorch's result, write squeeze(dim=0)"
        )
    return ops.squeeze(a, axis)


def _flip(m: Any, axis: Any = None) -> Any:
    x = lift(m)
    return ops.flip(x, range(x.ndim) if axis is None else axis).view_of(x)


def _take(a: Any, indices: Any, axis: Any = None) -> Any:
    x = ops.flatten(a) if axis is None else lift(a)
    return _fresh(ops.index(x, (*[slice(None)] * from_start(axis or 0, x.ndim), indices)))


def _pad(array: Any, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> Any:
    if mode != "constant":
        raise TraceError(f"opmux cannot trace pad in the mode {mode}")
    widths = np.broadcast_to(np.array(pad_width), (lift(array).ndim, 2))
    if (widths < 0).any():
        raise TraceError("np.pad takes no negative widths; use a slice")
    return ops.pad(array, widths[::-1].ravel().tolist(), constant_values)


def _full_like(a: Any, fill_value: Any, dtype: Any = None) -> Any:
    return ops.full_like(a, fill_value, dtype=None if dtype is None else _dtype(dtype))


def _astype(x: Any, dtype: Any, copy: bool = True) -> Any:
    result = cast(x, _dtype(dtype))
    return _fresh(result) if x.is_scalar else clone(result) if copy else result


def _reshape(a: Any, *shape: Any, order: str = "C") -> Any:
    if order != "C":
        raise TraceError(f"opmux cannot trace reshape in the order {order}")
    return ops.reshape(a, *shape)


def getitem(x: Any, key: Any) -> Any:
    items = key if isinstance(key, tuple) else (key,)
    basic = [each is None or each is ... or type(each) is slice for each in items]
    lists = [i for i, each in enumerate(items) if not basic[i] and _rank(each)]
    others = [i for i, is_basic in enumerate(basic) if not is_basic]
    if lists and any(basic[: lists[0]]) and any(basic[others[0] : others[-1]]):
        raise Ambiguous(
            "with a slice between an integer and a list of indices, as in x[1, :, [0, 2]], NumPy "
            "moves the list's axis to the front and PyTorch leaves it; write x[1][:, [0, 2]] for "
            "PyTorch's result, and apply np.moveaxis to that for NumPy's"
        )
    result = ops.index(x, key)
    return _fresh(result) if result.ndim == 0 and not any(basic) else result


def _rank(index: Any) -> int:
    return 0 if is_integer(index) else index.ndim if isinstance(index, Symbol) else 1


def setitem(x: Any, key: Any, value: Any) -> Any:
    source = operand(value)
    if key is ... or type(key) is slice and key == slice(None):
        return x.assign(copy_into(x, source))
    is_mask = isinstance(key, (Symbol, np.ndarray)) and dtype_of(lift(key)) == "bool"
    if not is_mask or lift(source).ndim or lift(key).tensor_type.shape != x.tensor_type.shape:
        raise TraceError(
            "a traced value cannot be assigned to, except as x[:] = y and x[mask] = number; "
            "use where, concatenate or pad"
        )
    current().same_shapes.append((x.id, lift(key).id))
    return x.assign(ops.masked_fill(x, key, source))


FUNCTIONS: dict[str, Function] = {
    **{name: _accumulation(name) for name in ("sum", "prod", "mean")},
    **{name: _reduction(name) for name in ("all", "any", "amax", "amin", "argmax", "argmin")},
    "max": _reduction("amax"),
    "min": _reduction("amin"),
    "std": _spread("std"),
    "var": _spread("var"),
    "count_nonzero": lambda a, axis=None: _fresh(ops.sum(cast(a, "bool"), axis)),
    "cumsum": _cumsum,
    "norm": _norm,
    "where": _where,
    "clip": _clip,
    "round": _round,
    "round_": _round,  # Its name before NumPy 1.25.
    "around": _round,
    "dot": _dot,
    "concatenate": functools.partial(_joined, ops.cat),
    "stack": functools.partial(_joined, ops.stack),
    "hstack": _hstack,
    "vstack": lambda tup: _joined(ops.cat, _at_least(2, tup)),
    "split": _split,
    "reshape": lambda a, shape, order="C": _reshape(a, shape, order=order),
    "ravel": lambda a: ops.flatten(a),
    "transpose": _transpose,
    "swapaxes": lambda a, axis1, axis2: ops.transpose(a, axis1, axis2),
    "moveaxis": _moveaxis,
    "squeeze": _squeeze,
    "expand_dims": lambda a, axis: ops.unsqueeze(a, operator.index(axis)),
    "broadcast_to": lambda array, shape: ops.expand(array, shape),
    "flip": _flip,
    "take": _take,
    "pad": _pad,
    "full_like": _full_like,
    "zeros_like": lambda a, dtype=None: _full_like(a, 0, dtype),
    "ones_like": lambda a, dtype=None: _full_like(a, 1, dtype),
    "astype": _astype,
    "copy": lambda a: clone(a),
    "ndim": lambda a: lift(a).ndim,
    "shape": lambda a: lift(a).shape,
    "size": lambda a: math.prod(lift(a).shape),
}


def _unless(differs: Callable[..., bool], name: str, message: str) -> Function:
    """The method, unless it is called by position alone in a way that `differs`."""

    def method(x: Any, *args: Any, **kwargs: Any) -> Any:
        result = FUNCTIONS[name](x, *args, **kwargs)
        if not kwargs and differs(x, *args):
            raise Ambiguous(message.format(name))
        return result

    return method


def _fill(x: Any, value: Any) -> None:
    x.assign(ops.full_like(x, value))


def _transpose_method(x: Any, *axes: Any) -> Any:
    if len(axes) == 2 and x.ndim != 2:
        raise TypeError("transpose takes each axis")
    if len(axes) == 2 and [from_start(operator.index(each), 2) for each in axes] == [0, 1]:
        raise Ambiguous(
            "transpose(0, 1) changes nothing in NumPy, and swaps the axes in PyTorch; "
            "write x for NumPy's result, or x.T or x.swapaxes(0, 1) for PyTorch's"
        )
    return _transpose(x, axes[0] if len(axes) == 1 and not is_integer(axes[0]) else axes or None)


_SHARED = (
    "all any argmax argmin astype clip copy dot mean prod ravel round squeeze sum swapaxes take"
)
METHODS: dict[str, Function] = {
    **{name: FUNCTIONS[name] for name in _SHARED.split()},
    **{
        name: _unless(
            lambda x, *args: len(args) < 2,
            name,
            "{0}() divides by n in NumPy, and by n - 1 in PyTorch; "
            "write {0}(ddof=0) for NumPy's result, or {0}(correction=1) for PyTorch's",
        )
        for name in ("std", "var")
    },
    **{
        name: _unless(
            lambda x, *args: len(args) == 1 and is_integer(args[0]),
            name,
            "{0}(1) gives the values in NumPy, and values and indices in PyTorch; "
            "write {0}(axis=1) for NumPy's result, or {0}(dim=1) for PyTorch's",
        )
        for name in ("max", "min")
    },
    "cumsum": _unless(
        lambda x, *args: not args and x.ndim > 1,
        "cumsum",
        "{0}() runs over all elements in NumPy, and along the last dimension with PyTorch's "
        "spellings; write {0}(axis=None) for NumPy's result, or {0}(dim=-1) for the other",
    ),
    "reshape": _reshape,
    "flatten": lambda x: clone(ops.flatten(x)),
    "transpose": _transpose_method,
    "fill": _fill,
}
