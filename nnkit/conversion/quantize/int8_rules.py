"""How each float operator is written on quantised tensors, as LiteRT's integer kernels take them.

A rule gets the float node and the quantisation parameters that its result should have. It
returns the quantised result, with other parameters if the kernel insists, or raises StaysFloat.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from nnkit.conversion.quantize.int8_builder import Int8Builder, StaysFloat
from nnkit.conversion.quantize.static.scales import covering
from nnkit.graph.dtypes import (
    FLOAT32,
    INT8,
    INT16,
    INT32,
    INT64,
    UINT8,
    Array,
    Quantization,
    integer_range,
)
from nnkit.graph.model import Node
from nnkit.graph.quantization import QuantParams
from nnkit.graph.tensor import Tensor
from nnkit.ops import OPERATORS
from nnkit.ops.core.checks import broadcast
from nnkit.ops.core.registry import Trait
from nnkit.ops.core.traits import has_trait
from nnkit.ops.math.elementwise import clamp_bounds
from nnkit.ops.quant.pool_resize import bilinear_drifts

Rule = Callable[[Int8Builder, Node, QuantParams], Tensor]

_FUSED_BOUNDS = [(0, np.inf), (0, 6), (-1, 1)]
_SIGNED_ONLY = ("Gelu", "Elu", "SquaredDifference", "Rsqrt", "Abs", "Exp")
# These have no kernel. On 8 bits, the exporter writes a table of their results.
LOOKED_UP = ("Celu", "Erf", "Mish", "Selu", "Softplus", "Softsign")
_BYTES_ONLY = ("Elu", "SquaredDifference", "LogSoftmax", *LOOKED_UP)
_TABLES = ("Sigmoid", "Tanh")  # their kernels round the exact value, so they err by half a step
_MAX_SUM = 2**39  # the sums of int16 layers are stored as int64, but NPUs add them in 40 bits
_FIXED_OUTPUTS = {  # the scale and zero point that the int8 kernel's output must have
    **dict.fromkeys(("Softmax", "circle.Softmax", "Sigmoid"), (2.0**-8, -128)),
    "Tanh": (2.0**-7, 0),
    "LogSoftmax": (2.0**-4, 127),
}


def rule_for(node: Node) -> Rule | None:
    if node.op == "ConvTranspose" and node.attrs["group"] != 1:
        return None  # no kernel has groups, but the convolutions that it decomposes into do
    by_trait = (rule for trait, rule in _BY_TRAIT.items() if has_trait(node, trait))
    return _BY_NAME.get(node.op) or next(by_trait, None)


def compute_in_integers(b: Int8Builder, real: Tensor, params: QuantParams) -> Tensor:
    """Emit a float tensor's values as integers, with `params` where there is a choice."""
    with suppress(StaysFloat):
        return b.activation(real)
    node = b.made_by.get(real)
    if node is None or len(node.outputs) > 1:
        raise StaysFloat
    if (rule := rule_for(node) or _WHERE_QUANTIZED.get(node.op)) is None:
        raise StaysFloat
    b.origin = node.origin
    return rule(b, node, params)


def fixed_params(node: Node, like: QuantParams) -> QuantParams | None:
    """The output that LiteRT's kernel insists on, whatever the values."""
    if node.op not in _FIXED_OUTPUTS:
        return None
    if like.dtype == INT16:
        fraction = QuantParams(Quantization((2.0**-15,), (0,)), INT16)
        return None if node.op in _BYTES_ONLY else fraction
    scale, zero = _FIXED_OUTPUTS[node.op]
    return QuantParams(Quantization((scale,), (zero + 128 * (like.dtype == UINT8),)), like.dtype)


def transposed_weights(x: Tensor, order: Sequence[int]) -> Tensor:
    quant = QuantParams.of(x).quant
    if quant.per_channel:
        quant = replace(quant, axis=order.index(quant.axis))
    return replace(Tensor.of(x.data.transpose(order), name=x.name), quant=quant)


# Layers with weights


def _layer_operands(
    b: Int8Builder, x: Tensor, weights: Tensor, bias: Tensor | None, axis: int, params: QuantParams
) -> tuple[list[Tensor], QuantParams]:
    """A layer's operands and output in types that go together. `axis` has the output channels."""
    quant = QuantParams.of(weights).quant
    if not weights.constant or x.constant or (quant.per_channel and quant.axis != axis):
        raise StaysFloat
    if quant.per_channel or not x.type == weights.type == params.dtype == UINT8:
        x, weights, params = b.signed(x), b.signed(weights), params.signed()
        is_symmetric = not any(QuantParams.of(weights).quant.zero_point)
        if not is_symmetric or weights.type.itemsize > 1:
            raise StaysFloat
        (x,), params = b.in_one_type([x], params)
    if bias is None:
        return [x, weights], params
    real = _real_bias(b, bias, weights.sizes[axis])
    weights = _with_room_for(real, x, weights, axis)
    sums = _params_of_sums(x, weights)
    stored = bias if bias.constant else b.quantized(bias)
    if stored.quant and _counts_in(stored, sums, len(real)):
        sums = replace(sums, quant=replace(stored.quant, axis=0))  # to the last bit
    return [x, weights, sums.constant(real, stored.name)], params


def _real_bias(b: Int8Builder, bias: Tensor, channels: int) -> Array:
    real = b.real(bias)
    if real.size != 1 and not real.size == real.shape[-1] == channels:
        raise StaysFloat
    if not np.isfinite(real).all():
        raise StaysFloat
    return np.broadcast_to(real.ravel(), [channels])


def _params_of_sums(x: Tensor, weights: Tensor) -> QuantParams:
    """A layer adds up its products and its bias in these steps."""
    scales = QuantParams.of(x).step(1).astype(FLOAT32) * np.array(
        QuantParams.of(weights).quant.scale, FLOAT32
    )
    quant = Quantization(tuple(scales.tolist()), (0,) * scales.size)
    return QuantParams(quant, INT64 if x.type == INT16 else INT32)


def _counts_in(bias: Tensor, sums: QuantParams, channels: int) -> bool:
    own, wanted = QuantParams.of(bias).quant, sums.quant
    is_alike = bias.size == channels and own.zero_point == wanted.zero_point
    return is_alike and np.allclose(own.scale, wanted.scale, rtol=1e-5, atol=0)


def _with_room_for(bias: Array, x: Tensor, weights: Tensor, axis: int) -> Tensor:
    """A channel whose sums could overflow gets coarser weights.

    Those are so small beside its bias that the change is far below a step of the result.
    """
    params, sums = QuantParams.of(weights), _params_of_sums(x, weights)
    others = tuple(other for other in range(weights.rank) if other != axis)
    steps = np.abs(weights.data.astype(INT16) - params.quant.zero_point[0]).sum(others)
    reach = np.abs(bias) / sums.step(1) + steps * 256.0**x.type.itemsize
    excess = reach / min(integer_range(sums.dtype)[1], _MAX_SUM)
    if (excess < 1).all():
        return weights
    if len(params.quant.scale) != len(bias) or not np.isfinite(excess).all():
        raise StaysFloat
    scales = params.quant.scale * 2.0 ** np.frexp(excess)[1].clip(0)
    coarser = replace(params, quant=replace(params.quant, scale=tuple(scales.tolist())))
    return coarser.constant(params.real(weights.data), weights.name)


def _convolution(b: Int8Builder, node: Node, params: QuantParams) -> Tensor:
    x, weights, bias, shape = map(node.input, range(4))
    if node.outputs[0].rank > 4:
        raise StaysFloat
    axis = 1 if node.op == "ConvTranspose" else 0
    operands, params = _layer_operands(b, b.activation(x), b.quantized(weights), bias, axis, params)
    if shape is None:
        return b.like(node, operands, params)
    return b.like(node, [*operands[:2], operands[2] if bias else None, shape], params)


def _matmul(b: Int8Builder, node: Node, params: QuantParams, added: Tensor | None = None) -> Tensor:
    """`added` is the bias that an Add after the node brings."""
    attrs, x, weights = node.attrs, b.activation(node.inputs[0]), b.quantized(node.inputs[1])
    if not weights.constant or weights.rank != 2:
        if added:
            raise StaysFloat
        return _batch_matmul(b, node, params)
    alpha, beta = attrs.get("alpha", 1), attrs.get("beta", 1)
    if attrs.get("transA") or not 1e-6 < alpha < 1e6:
        raise StaysFloat
    if node.op != "circle.FullyConnected" and not attrs.get("transB"):
        weights = transposed_weights(weights, [1, 0])
    bias = added or node.input(2)
    if alpha != 1:
        quant = QuantParams.of(weights).quant
        scales = np.array(quant.scale, FLOAT32) * np.float32(alpha)
        weights = replace(weights, quant=replace(quant, scale=tuple(scales.tolist())))
    if bias and beta != 1:
        bias = Tensor.of(beta * b.real(bias), name=bias.name)
    operands, params = _layer_operands(b, x, weights, bias, 0, params)
    keep_dims = attrs.get("keep_dims", int(x.rank != 2))
    y = params.tensor(node.outputs[0].shape)
    return b.emit("circle.FullyConnected", operands, y, keep_dims=keep_dims)


def _batch_matmul(b: Int8Builder, node: Node, params: QuantParams) -> Tensor:
    if not node.op.endswith("MatMul") or min(x.rank for x in node.operands) < 2:
        raise StaysFloat
    sides, params = b.in_one_type([b.activation(x) for x in node.inputs], params.signed())
    return b.emit("circle.BatchMatMul", sides, params.tensor(node.outputs[0].shape), **node.attrs)


# Operators that rescale their result to any parameters


def _add(b: Int8Builder, node: Node, params: QuantParams) -> Tensor:
    for sums, bias in (node.operands, node.operands[::-1]):
        earlier = b.made_by.get(sums)
        if earlier and earlier.op == "MatMul" and sums.shape == node.outputs[0].shape:
            return _matmul(b, earlier, params, bias)
    return _arithmetic(b, node, params)


def _arithmetic(b: Int8Builder, node: Node, params: QuantParams) -> Tensor:
    count = 1 if has_trait(node, Trait.REDUCES) else len(node.inputs)
    operands = [b.activation(x) for x in node.inputs[:count]]
    operands, params = b.in_one_type(
        operands, params.signed() if node.op in _SIGNED_ONLY else params
    )
    if params.dtype == INT16 and node.op in _INT16_FORMS:
        return _INT16_FORMS[node.op](b, params, *operands)
    if params.dtype == INT16 and node.op in _BYTES_ONLY:
        raise StaysFloat
    return b.like(node, [*operands, *node.inputs[count:]], params)


def _hard_swish16(b: Int8Builder, params: QuantParams, x: Tensor) -> Tensor:
    """x * clip(x / 6 + 0.5, 0, 1), where the gate's range does the clipping at 1."""
    sixth = Quantization((float(np.float32(QuantParams.of(x).quant.scale[0] / 6)),), (0,))
    unit, half = covering(0, 1, INT16), covering(0, 0.5, INT16).constant(np.array(0.5))
    terms = [b.scaled(x, 1 / 6, QuantParams(sixth, INT16)), half]
    gate = b.emit("Relu", [b.emit("Add", terms, unit.tensor(x.shape))], unit.tensor(x.shape))
    return b.emit("Mul", [x, gate], params.tensor(x.shape))


def _prelu16(b: Int8Builder, params: QuantParams, x: Tensor, slope: Tensor) -> Tensor:
    """max(x, 0) + slope * min(x, 0). One term is always zero, so the sum rounds nothing."""
    own, shape = QuantParams.of(x), broadcast(x.dims, slope.dims)
    below = b.emit("Min", [x, own.constant(np.array(0.0))], own.tensor(x.shape))
    above = b.emit("Relu", [x], params.tensor(x.shape))
    sloped = b.emit("Mul", [below, slope], params.tensor(shape))
    return b.emit("Add", [above, sloped], params.tensor(shape))


def _summed(b: Int8Builder, node: Node, params: QuantParams) -> Tensor:
    if len(node.inputs) != 2:  # a partial sum would need a scale of its own
        raise StaysFloat
    return _arithmetic(b, replace(node, op="Add", attrs=OPERATORS["Add"].complete({})), params)


def _negated(b: Int8Builder, node: Node, params: QuantParams) -> Tensor:
    (x,), params = b.in_one_type([b.activation(node.inputs[0])], params)
    return b.scaled(x, -1, params)


def _divided(b: Int8Builder, node: Node, params: QuantParams) -> Tensor:
    """By one number, as a product with its reciprocal."""
    x, divisor = b.activation(node.inputs[0]), b.real(node.operands[1])
    if divisor.size != 1 or not 1e-20 < abs(divisor.item()) < 1e20:
        raise StaysFloat
    if divisor.ndim and divisor.ndim > x.rank:
        raise StaysFloat
    (x,), params = b.in_one_type([x], params)
    return b.scaled(x, 1 / divisor.item(), params)


def as_reduction(node: Node, op: str) -> Node:
    """A global pool as the reduction `op` over its spatial axes."""
    rank = node.outputs[0].rank
    is_last = node.op == "microsoft.NhwcGlobalAveragePool" or node.attrs.get("channels_last")
    axes = range(1, rank - 1) if is_last else range(2, rank)
    inputs, attrs = [node.inputs[0], Tensor.of(axes, INT64)], {"keepdims": 1}
    attrs = OPERATORS[op].complete({**attrs, "noop_with_empty_axes": 1})
    return replace(node, op=op, inputs=inputs, attrs=attrs)


def _global_mean(b: Int8Builder, node: Node, params: QuantParams) -> Tensor:
    return _arithmetic(b, as_reduction(node, "ReduceMean"), params)


# Operators that choose among their operands' values, so that rounding first changes nothing


def _moved(b: Int8Builder, node: Node, params: QuantParams) -> Tensor:
    x = compute_in_integers(b, node.operands[0], params)
    return b.like(node, [x, *node.inputs[1:]], QuantParams.of(x))


def _rounded(b: Int8Builder, reals: Sequence[Tensor], params: QuantParams) -> list[Tensor]:
    """Quantised tensors and float constants, all with the result's parameters."""
    if all(x.constant for x in reals):
        raise StaysFloat
    return [
        params.constant(x.data, x.name) if x.constant else b.with_params(b.activation(x), params)
        for x in reals
    ]


def _merged(b: Int8Builder, node: Node, params: QuantParams) -> Tensor:
    return b.like(node, _rounded(b, node.operands, params), params)


def _chosen(b: Int8Builder, node: Node, params: QuantParams) -> Tensor:
    return b.like(node, [node.inputs[0], *_rounded(b, node.operands[1:], params)], params)


def _clamped(b: Int8Builder, node: Node, params: QuantParams) -> Tensor:
    """A clamp that the type's own range makes needless is dropped, unless a layer can fuse it."""
    bounds, x = clamp_bounds(node), compute_in_integers(b, node.operands[0], params)
    saturates = tuple(params.stored(np.array(bounds)).tolist()) == integer_range(params.dtype)
    if saturates and bounds not in _FUSED_BOUNDS:
        return b.with_params(x, params)
    (x,), params = b.in_one_type([x], params)
    return b.like(node, [x, *node.inputs[1:]], params)


# Operators whose result's parameters are fixed, or are their input's


def _on_its_own_params(b: Int8Builder, node: Node, params: QuantParams) -> Tensor:
    """The kernel's error, in steps of its own scale, must stay within one of the steps wanted."""
    x, attrs = b.activation(node.inputs[0]), node.attrs
    if params.dtype == INT16:
        (x,), params = b.in_one_type([x], params)
    if x.type == INT16 and node.op in _BYTES_ONLY:
        raise StaysFloat
    own = fixed_params(node, QuantParams.of(x)) or QuantParams.of(x)
    ratio = own.quant.scale[0] / params.quant.scale[0]
    if ratio > (1.9 if node.op in _TABLES else 1.01) and attrs.get("mode") != "nearest":
        raise StaysFloat
    if node.op == "LogSoftmax" and _least(params) < _least(own) - params.quant.scale[0] / 2:
        raise StaysFloat
    if attrs.get("mode") == "cubic" or attrs.get("antialias"):
        raise StaysFloat
    if attrs.get("mode") == "linear" and x.type == INT16 and bilinear_drifts(node):
        raise StaysFloat
    return b.like(node, [x, *node.inputs[1:]], own)


def _least(params: QuantParams) -> float:
    return float(params.real(np.array(integer_range(params.dtype)[0])))


def _is_padded(pool: Node) -> bool:
    return any(pool.attrs["pads"] or ()) or "SAME" in pool.attrs["auto_pad"]


def is_global_pool(node: Node) -> bool:
    if node.op != "AveragePool" or _is_padded(node) or (shape := node.operands[0].shape) is None:
        return False
    spatial = shape[1:-1] if node.attrs["channels_last"] else shape[2:]
    return spatial == tuple(node.attrs["kernel_shape"])


def _average_pool(b: Int8Builder, node: Node, params: QuantParams) -> Tensor:
    """With a scale of its own, it is a mean, or a depthwise convolution with filters of ones."""
    x, attrs = b.activation(node.inputs[0]), node.attrs
    if QuantParams.of(x) != params and is_global_pool(node):
        return _global_mean(b, node, params)
    is_even = not attrs["ceil_mode"] and (attrs["count_include_pad"] or not _is_padded(node))
    is_dilated = max(attrs["dilations"] or (1,)) > 1
    if (QuantParams.of(x) == params and not is_dilated) or not is_even or x.rank > 4:
        # onnxruntime cannot load a quantised pool that so much as mentions dilations.
        plain = node if is_dilated else replace(node, attrs={**attrs, "dilations": None})
        return _on_its_own_params(b, plain, params)
    channels = Tensor(shape=x.dims[-1:] if attrs["channels_last"] else x.dims[1:2]).size
    ones = Tensor.of(np.ones((channels, 1, *attrs["kernel_shape"])), INT8)
    ones.quant = Quantization((float(np.float32(channels / ones.size)),), (0,))
    operands, params = _layer_operands(b, x, ones, None, 0, params)
    window = {
        name: v for name, v in attrs.items() if name not in ("ceil_mode", "count_include_pad")
    }
    return b.emit("Conv", operands, params.tensor(node.outputs[0].shape), group=channels, **window)


def _padded(b: Int8Builder, node: Node, params: QuantParams) -> Tensor:
    x, margins, value, axes = (
        b.activation(node.input(0)),
        node.input(1),
        node.input(2),
        node.inputs[3:],
    )
    fill = b.real(value).reshape(()) if value and value.size else np.array(0.0)
    if fill:  # the input's own range may not reach it
        x = b.with_params(x, params)
    return b.like(node, [x, margins, QuantParams.of(x).constant(fill), *axes], QuantParams.of(x))


_BY_TRAIT: dict[Trait, Rule] = {
    Trait.CONVOLUTION: _convolution,
    Trait.MATMUL: _matmul,
    Trait.SELECTS: _moved,
    Trait.JOINS: _merged,
    Trait.CLAMPS: _clamped,
}
# The other operators that LiteRT has an integer kernel for.
_BY_NAME: dict[str, Rule] = {
    "Add": _add,
    "Div": _divided,
    "Neg": _negated,
    **dict.fromkeys(("Sub", "Mul", "PRelu", "LeakyRelu", "HardSwish"), _arithmetic),
    **dict.fromkeys(("ReduceMean", "ReduceSum", *_SIGNED_ONLY, *LOOKED_UP), _arithmetic),
    **dict.fromkeys(("GlobalAveragePool", "microsoft.NhwcGlobalAveragePool"), _global_mean),
    **dict.fromkeys(("Max", "Min"), _merged),
    **dict.fromkeys((*_FIXED_OUTPUTS, "Resize"), _on_its_own_params),
    "AveragePool": _average_pool,
    "Pad": _padded,
}
# These are worth no quantisation of their own, but stay integers where their operands are.
_WHERE_QUANTIZED: dict[str, Rule] = {
    "Where": _chosen,
    "Sum": _summed,
    **dict.fromkeys(("Log", "Sqrt", "Reciprocal", "Sin", "Cos"), _arithmetic),
}
# What stands for the operators whose kernels take only 8 bits.
_INT16_FORMS: dict[str, Callable[..., Tensor]] = {"HardSwish": _hard_swish16, "PRelu": _prelu16}
