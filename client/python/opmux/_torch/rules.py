"""The one table from ATen's ops to opmux's. The other *_rules.py hold parts of it.

A rule takes an op's arguments with symbols in place of tensors. Its result is converted to the
dtype that PyTorch gives. An op without a rule is decomposed by PyTorch where it can be, and is
otherwise refused.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from opmux._core.dtypes import FLOATS, HALVES, name_of
from opmux._graph.shapes import axis
from opmux._graph.symbol import Symbol, cast, is_number
from opmux._ops import OPS, ops, plain
from opmux._ops.layout import drop
from opmux._ops.promotion import dtype_of
from opmux._torch.index_rules import INDEX_RULES
from opmux._torch.layer_rules import LAYER_RULES
from opmux._torch.random_rules import RANDOM_RULES
from opmux.errors import TraceError

Rule = Callable[..., Any]


def _require(holds: Any, what: str) -> None:
    if not holds:
        raise TraceError(what)


def _all_if_empty(dim: Any) -> Any:
    return None if isinstance(dim, (list, tuple)) and not dim else dim


def _reduction(op: Rule) -> Rule:
    return lambda x, dim=None, keepdim=False, **dtype: op(x, _all_if_empty(dim), keepdim, **dtype)


def _truth(op: Rule) -> Rule:
    return lambda x, dim=None, keepdim=False: cast(x, "bool") if dim == [] else op(x, dim, keepdim)


def _spread(op: Rule) -> Rule:
    def spread(x: Symbol, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
        correction = 1 if correction is None else correction
        return op(x, _all_if_empty(dim), keepdim=keepdim, correction=correction)

    return spread


def _var_mean(x: Symbol, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    variance = _spread(ops.var)(x, dim, correction=correction, keepdim=keepdim)
    return variance, ops.mean(x, _all_if_empty(dim), keepdim)


def _ordered(x: Symbol) -> Symbol:
    return cast(x, "u8") if dtype_of(x) == "bool" else x


def _extreme(op: Rule) -> Rule:
    return lambda x, *rest, **named: op(_ordered(x), *rest, **named)


def _wide(x: Any) -> Any:
    return cast(x, "f32") if isinstance(x, Symbol) and dtype_of(x) in HALVES else x


def _linear(x: Symbol, weight: Symbol, bias: Symbol | None = None) -> Any:
    if (
        weight.ndim == 2
        and dtype_of(x) in FLOATS
        and (bias is None or bias.tensor_type.shape == weight.tensor_type.shape[:1])
    ):
        return ops.linear(x, weight, bias)
    product = ops.matmul(x, ops.transpose(weight, 0, -1))
    return product if bias is None else ops.add(product, bias)


def _add_product(x: Symbol, a: Symbol, b: Symbol, *, beta: Any = 1, alpha: Any = 1) -> Any:
    product = ops.matmul(_wide(a), _wide(b))
    scaled = product if alpha == 1 else ops.mul(product, alpha)
    return scaled if beta == 0 else ops.add(scaled, x, alpha=beta)


def _norm(op: Rule, x: Symbol, shape: Sequence[Any], eps: Any, *parameters: Any) -> Any:
    """The daemon normalises one dimension, so several are flattened for it."""
    if any(each is not None and dtype_of(each) != dtype_of(x) for each in parameters):
        x, parameters = _wide(x), tuple(map(_wide, parameters))
    if len(shape) == 1:
        return op(x, *parameters, eps=eps)
    flat = [None if each is None else ops.flatten(each) for each in parameters]
    return ops.unflatten(op(ops.flatten(x, -len(shape)), *flat, eps=eps), -1, shape)


def _layer_norm(
    x: Symbol, shape: Any, weight: Any = None, bias: Any = None, eps: Any = 1e-5, _: bool = True
) -> Any:
    return _norm(ops.layer_norm, x, shape, eps, weight, bias)


def _rms_norm(x: Symbol, shape: Any, weight: Any = None, eps: Any = None) -> Any:
    default = torch.finfo(torch.float64 if dtype_of(x) == "f64" else torch.float32).eps
    return _norm(ops.rms_norm, x, shape, default if eps is None else eps, weight)


def _scaled(size: Any, scale: float) -> Any:
    if scale == int(scale):
        return size * int(scale)
    _require(size * scale == int(size * scale), "scale_factor must give whole sizes")
    return int(size * scale)


def _resize(mode: str, antialias: bool, x: Symbol, size: Any, *rest: Any) -> Any:
    *align_corners, scales = rest
    _require(not any(align_corners), "it does not take align_corners=True")
    if size is None:
        size = [_scaled(each, scale) for each, scale in zip(x.shape[-2:], scales, strict=True)]
    if dtype_of(x) in FLOATS:
        return ops.interpolate(x, size, mode, antialias)
    return ops.round(ops.interpolate(cast(x, "f32"), size, mode, antialias))


def _elu(x: Symbol, alpha: Any = 1, scale: Any = 1, input_scale: Any = 1) -> Any:
    if scale == 1 and input_scale == 1:
        return ops.elu(x, alpha)
    x = _wide(x)
    below = ops.mul(ops.expm1(ops.mul(x, input_scale)), alpha * scale)
    return ops.where(ops.gt(x, 0), ops.mul(x, scale), below)


def _softplus(x: Symbol, beta: Any = 1, threshold: Any = 20) -> Any:
    smooth = ops.softplus(x, beta)
    if threshold >= 20 and dtype_of(x) != "f64":  # The two then round to the same.
        return smooth
    return ops.where(ops.gt(ops.mul(_wide(x), beta), threshold), x, smooth)


def _round(x: Symbol, *, decimals: int = 0) -> Any:
    if decimals == 0:
        return ops.round(x)
    there, back = (ops.mul, ops.div) if decimals > 0 else (ops.div, ops.mul)
    return back(ops.round(there(_wide(x), 10.0 ** abs(decimals))), 10.0 ** abs(decimals))


def _convert(x: Symbol, *, dtype: Any = None, device: Any = None, **_: Any) -> Any:
    _require(device is None or device.type == "cpu", 'use mux.options(device="gpu") instead')
    return x if dtype is None else cast(x, name_of(dtype))


def _cat(tensors: Sequence[Symbol], dim: int = 0) -> Any:
    rank = max(each.ndim for each in tensors)  # PyTorch skips vectors of length 0.
    return ops.cat([each for each in tensors if each.ndim == rank], dim)


def _fill(x: Symbol, value: Any, *, dtype: Any = None, device: Any = None, **_: Any) -> Any:
    return ops.full_like(_convert(x, device=device), value, dtype=dtype)


def _repeat(x: Symbol, repeats: Sequence[Any]) -> Any:
    x = ops.index(x, (None,) * (len(repeats) - x.ndim))
    for dim, count in enumerate(repeats):
        if type(count) is not int or count != 1:
            sizes = [-1] * dim + [count] + [-1] * (x.ndim - dim)
            x = ops.flatten(ops.expand(ops.unsqueeze(x, dim), sizes), dim, dim + 1)
    return x


def _same(x: Symbol, **_: Any) -> Symbol:
    return x


def _fma(a: Any, b: Any, c: Any) -> Any:
    if is_number(a):
        a, b = b, a
    return ops.add(c, a, alpha=b) if is_number(b) else ops.addcmul(c, a, b)


def _pow(x: Any, exponent: Any) -> Any:
    """PyTorch gives a bool to a bool power as bool, but infers i64 for it."""
    bools = [
        dtype_of(e) == "bool" if isinstance(e, Symbol) else type(e) is bool for e in (x, exponent)
    ]
    _require(not all(bools), "one of its operands must be a number, not a bool")
    return ops.pow(x, exponent)


# These, and the plain ops, mean in ATen what they mean here.
_ALIKE = """addcdiv addcmul clamp eq ge gelu gt isinf isnan le leaky_relu lerp logical_and
    logical_not logical_or logical_xor lt masked_fill ne slice unsqueeze where"""

RULES: dict[str, Rule] = {
    **{name: OPS[name] for name in (*plain.__all__, *_ALIKE.split())},
    **dict.fromkeys(("alias", "clone", "detach", "lift_fresh_copy"), _same),
    **{
        name: _reduction(OPS[name]) for name in ("amax", "amin", "logsumexp", "mean", "prod", "sum")
    },
    **{name: _truth(OPS[name]) for name in ("all", "any")},
    **{name: _extreme(OPS[name]) for name in ("argmax", "argmin", "max", "min", "topk")},
    "var.correction": _spread(ops.var),
    "std.correction": _spread(ops.std),
    "var_mean.correction": _var_mean,
    "linalg_vector_norm": lambda x, ord=2, dim=None, keepdim=False, *, dtype=None: ops.norm(
        x, ord, _all_if_empty(dim), keepdim, dtype
    ),
    "cumsum": ops.cumsum,
    "cumprod": ops.cumprod,
    "_softmax": lambda x, dim, half_to_float: ops.softmax(x, dim),
    "_log_softmax": lambda x, dim, half_to_float: ops.log_softmax(x, dim),
    "rsub": lambda x, other, alpha=1: ops.sub(other, x, alpha=alpha),
    "fma": _fma,
    "pow": _pow,
    "round": _round,
    "elu": _elu,
    "softplus": _softplus,
    "_prelu_kernel": ops.prelu,
    "hardtanh": lambda x, min_val=-1, max_val=1: ops.clamp(x, min_val, max_val),
    "clamp_min": lambda x, min: ops.clamp(x, min=min),
    "clamp_max": lambda x, max: ops.clamp(x, max=max),
    "_to_copy": _convert,
    "convert_element_type": lambda x, dtype: _convert(x, dtype=dtype),
    "full_like": _fill,
    "empty_like": functools.partial(_fill, value=0),
    **dict.fromkeys(("bmm", "dot", "matmul", "mm", "mv"), ops.matmul),
    **dict.fromkeys(("addmm", "baddbmm"), _add_product),
    "linear": _linear,
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "upsample_nearest2d.vec": functools.partial(_resize, "nearest", False),
    "upsample_bilinear2d.vec": functools.partial(_resize, "bilinear", False),
    "_upsample_bilinear2d_aa.vec": functools.partial(_resize, "bilinear", True),
    "permute": ops.permute,
    "flip": lambda x, dims: ops.flip(x, dims) if dims and x.ndim else x,
    "cat": _cat,
    "repeat": _repeat,
    "split_with_sizes": lambda x, sizes, dim=0: ops.split(x, sizes, dim),
    "constant_pad_nd": lambda x, pad, value=0: ops.pad(x, pad, value) if pad else x,
    **INDEX_RULES,
    **LAYER_RULES,
    **RANDOM_RULES,
}

# These get the shapes that PyTorch inferred, where a size is an int or a symbolic expression, and
# functions that evaluate their arguments. They evaluate no size that they can do without, so that
# their ops serve inputs of other shapes too.
Sizes = Sequence[Any]


def _with_one_unknown(sizes: Sizes) -> list[int] | None:
    known = [each if isinstance(each, int) else -1 for each in sizes]
    return known if known.count(-1) == 0 or known.count(-1) == 1 and 0 not in known else None


def _view(inputs: Sequence[Sizes], new: Sizes, dtype: str, argument: Rule) -> Any:
    x, old = argument(0), inputs[0]
    if list(old) == list(new):
        return x
    first, last, most = 0, 0, min(len(old), len(new)) - 1
    while first < most and old[first] == new[first]:
        first += 1
    while first + last < most and old[-1 - last] == new[-1 - last]:
        last += 1
    sizes = _with_one_unknown(new[first : len(new) - last])
    if sizes is None or all(isinstance(each, int) for each in new):
        return ops.reshape(x, argument(1) if sizes is None else new)
    flat = x if first + last == len(old) - 1 else ops.flatten(x, first, -1 - last)
    return flat if len(sizes) == 1 else ops.unflatten(flat, first, sizes)


def _squeeze(inputs: Sequence[Sizes], new: Sizes, dtype: str, argument: Rule) -> Any:
    x, old = argument(0), inputs[0]
    dims = sorted({axis(each, len(old)) for each in np.atleast_1d(argument(1)).tolist()})
    if old and not all(isinstance(old[dim], int) for dim in dims):
        return ops.squeeze(x, dims)
    for dim in reversed(dims):
        x = drop(x, dim) if old and old[dim] == 1 else x
    return x


def _select(inputs: Sequence[Sizes], new: Sizes, dtype: str, argument: Rule) -> Any:
    x, dim = argument(0), argument(1)
    return drop(x, dim) if inputs[0][dim] == 1 else ops.select(x, dim, argument(2))


def _expand(inputs: Sequence[Sizes], new: Sizes, dtype: str, argument: Rule) -> Any:
    old = [None] * (len(new) - len(inputs[0])) + list(inputs[0])
    if old == list(new):
        return argument(0)
    sizes = [-1 if size == new[dim] else argument(1, dim) for dim, size in enumerate(old)]
    return ops.expand(argument(0), sizes)


def _copy(inputs: Sequence[Sizes], new: Sizes, dtype: str, argument: Rule) -> Any:
    source = cast(argument(1), dtype)
    same = list(inputs[-1]) == list(new)
    return source if same else ops.where(cast(argument(0), "bool"), source, source)


def _filled(value: Callable[[Rule], Any]) -> Rule:
    def filled(inputs: Sequence[Sizes], new: Sizes, dtype: str, argument: Rule) -> Any:
        scalar = cast(value(argument), dtype)
        return ops.expand(scalar, argument(0)) if new else scalar

    return filled


SHAPED_RULES: dict[str, Rule] = {
    "view.default": _view,
    "select": _select,
    "squeeze.dim": _squeeze,
    "squeeze.dims": _squeeze,
    "expand": _expand,
    "copy": _copy,
    "full": _filled(lambda argument: argument(1)),
    "scalar_tensor": _filled(lambda argument: argument(0)),
    **dict.fromkeys(("empty", "empty_permuted", "empty_strided"), _filled(lambda _: 0)),
}


def find(table: dict[str, Rule], op: Any) -> Rule | None:
    """By "name.overload", or by the name for all its overloads."""
    if op.namespace not in ("aten", "prims", "opmux") or op._schema.is_mutable:
        return None
    name = op.overloadpacket.__name__
    if op.namespace == "prims" and name not in ("fma", "convert_element_type"):
        return None
    return table.get(f"{name}.{op._overloadname}") or table.get(name)
