"""Import the quantised operators that onnxruntime's quantisers and optimiser write."""

from typing import Any

from nnkit.formats.onnx.importer.contrib import MICROSOFT, core, extension
from nnkit.formats.onnx.importer.importer import OnnxImporter
from nnkit.formats.onnx.importer.ops.nn import over_last_axes
from nnkit.graph.dtypes import FLOAT32
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import one_of
from nnkit.support.errors import RuleError

_WINDOW = {"INTS": "kernel_shape strides dilations pads", "STRING": "auto_pad"}

extension(MICROSOFT + "QuantizeLinear", "x y_scale y_zero_point? -> y", INT="axis")(
    core("QuantizeLinear", precision=FLOAT32)
)
extension(MICROSOFT + "DequantizeLinear", "x x_scale x_zero_point? -> y", INT="axis")(
    core("DequantizeLinear")
)
extension(
    MICROSOFT + "GatherBlockQuantized",
    "data indices scales zero_points? -> output",
    INT="gather_axis quantize_axis block_size bits",
)(core("microsoft.GatherBlockQuantized"))
extension(
    MICROSOFT + "MatMulIntegerToFloat", "A B a_scale b_scale a_zero_point? b_zero_point? bias? -> Y"
)(core("microsoft.MatMulIntegerToFloat"))
extension(
    MICROSOFT + "QLinearConv",
    "x x_scale x_zero_point w w_scale w_zero_point y_scale y_zero_point B? -> y",
    None,
    INT="group channels_last",
    **_WINDOW,
)(core("QLinearConv"))
extension(MICROSOFT + "NhwcMaxPool", "x -> y", None, INT="ceil_mode", **_WINDOW)(
    core("MaxPool", channels_last=1)
)


@extension(
    MICROSOFT + "MatMulNBits",
    "A B scales zero_points? g_idx? bias? -> Y",
    {"weight_prepacked": 0},
    INT="K! N! block_size! bits accuracy_level weight_prepacked",
)
def _matmul_n_bits(
    e: OnnxImporter, *operands: Any, accuracy_level: int = 0, **attrs: Any
) -> Tensor:
    """Ignore accuracy_level, the least precision allowed: float32 meets them all."""
    one_of("accuracy_level", accuracy_level, range(5))
    return e.op("microsoft.MatMulNBits", *operands, **attrs)


@extension(MICROSOFT + "DynamicQuantizeMatMul", "A B b_scale b_zero_point? bias? -> Y")
def _dynamic_matmul(e: OnnxImporter, x: Tensor, b: Tensor, b_scale: Tensor, *others: Any) -> Tensor:
    a, a_scale, a_zero = e.emit("DynamicQuantizeLinear", [x], {}, 3)
    return e.op("microsoft.MatMulIntegerToFloat", a, b, a_scale, b_scale, a_zero, *others)


@extension(
    MICROSOFT + "DynamicQuantizeLSTM",
    "X W R B? sequence_lens? initial_h? initial_c? P? W_scale W_zero_point R_scale R_zero_point "
    "-> Y Y_h? Y_c?",
    INT="hidden_size input_forget",
    FLOAT="clip",
    FLOATS="activation_alpha activation_beta",
    STRING="direction",
    STRINGS="activations",
)
def _dynamic_lstm(e: OnnxImporter, x: Tensor, *operands: Any, **attrs: Any) -> list[Tensor]:
    """The weights are stored transposed, with a scale for each direction or for each column."""

    def real(codes: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
        def by_row(values: Tensor) -> Tensor:
            return e.op("Reshape", e.cast(values, FLOAT32), e.ints([0, -1, 1]))

        rows = e.cast(e.transpose(codes, [0, 2, 1]), FLOAT32)
        return e.op("Mul", e.op("Sub", rows, by_row(zero)), by_row(scale))

    weights, recurrence = real(operands[0], *operands[7:9]), real(operands[1], *operands[9:])
    return core("LSTM", byte_factors=1)(e, x, weights, recurrence, *operands[2:7], **attrs)


@extension(
    MICROSOFT + "QAttention",
    "input weight bias input_scale weight_scale mask_index? input_zero_point? weight_zero_point? "
    "past? -> output present?",
    {"do_rotary": 0, "past_present_share_buffer": 0},
    INT="num_heads! unidirectional do_rotary past_present_share_buffer",
    FLOAT="scale mask_filter_value",
)
def _attention(e: OnnxImporter, *operands: Any, **attrs: Any) -> list[Tensor]:
    x, weights, bias, x_scale, weights_scale, mask, *zeros, past = operands
    joined = e.op(
        "microsoft.MatMulIntegerToFloat", x, weights, x_scale, weights_scale, *zeros, bias
    )
    return core("microsoft.Attention")(e, joined, mask, past, **attrs)


@extension(
    MICROSOFT + "QGemm",
    "A a_scale a_zero_point B b_scale b_zero_point C? y_scale? y_zero_point? -> Y",
    INT="transA transB",
    FLOAT="alpha",
)
def _gemm(e: OnnxImporter, *operands: Any, **attrs: Any) -> Tensor:
    """Without an output scale, the result is a float."""
    a, a_scale, a_zero, b, b_scale, b_zero, addend, y_scale, y_zero = operands
    a = e.transpose(a, [1, 0]) if attrs.get("transA") else a
    b = e.transpose(b, [1, 0]) if attrs.get("transB") else b
    sides, alpha = (a, a_scale, a_zero, b, b_scale, b_zero), attrs.get("alpha", 1.0)
    if y_scale is None:
        from nnkit.ops.microsoft.qgemm import integer_gemm  # only for a model that needs it

        return e.op("Mul", *integer_gemm(e, sides, addend, alpha))
    return e.op("microsoft.QGemm", *sides, y_scale, y_zero, addend, alpha=alpha)


# The rest dequantise, compute in float32, and quantise.


def _dequantize(e: OnnxImporter, *triples: Any) -> list[Tensor]:
    return [e.op("DequantizeLinear", *triples[n : n + 3]) for n in range(0, len(triples), 3)]


def _quantize(
    e: OnnxImporter, y: Tensor, scale: Tensor, zero: Tensor | None, like: Tensor
) -> Tensor:
    return e.op("QuantizeLinear", y, scale, zero or e.op("CastLike", e.ints(0), like))


def _define_qlinear(op: str, sides: str, **attributes: str) -> None:
    """Register a QLinear operator. `sides` has a letter for each operand, then for the result."""
    triples = " ".join(f"{side} {side}_scale {side}_zero_point?" for side in sides[:-1])
    signature = f"{triples} {sides[-1]}_scale {sides[-1]}_zero_point? -> {sides[-1]}"

    @extension(f"{MICROSOFT}QLinear{op}", signature, None, **attributes)
    def translate(e: OnnxImporter, *operands: Any, **attrs: Any) -> Tensor:
        *triples, scale, zero = operands
        return _quantize(e, e.op(op, *_dequantize(e, *triples), **attrs), scale, zero, triples[0])


_define_qlinear("Add", "ABC")
_define_qlinear("Mul", "ABC")
_define_qlinear("Sigmoid", "XY")
_define_qlinear("LeakyRelu", "XY", FLOAT="alpha")
_define_qlinear(
    "AveragePool",
    "XY",
    INT="ceil_mode count_include_pad channels_last",
    INTS="kernel_shape! strides pads",
    STRING="auto_pad",
)


@extension(
    MICROSOFT + "QLinearGlobalAveragePool",
    "X x_scale x_zero_point y_scale y_zero_point -> Y",
    INT="channels_last",
)
def _global_pool(e: OnnxImporter, *operands: Tensor, channels_last: int = 0) -> Tensor:
    y = e.op(
        "microsoft.NhwcGlobalAveragePool" if channels_last else "GlobalAveragePool",
        *_dequantize(e, *operands[:3]),
    )
    return e.op("QuantizeLinear", y, *operands[3:])


@extension(
    MICROSOFT + "QEmbedLayerNormalization",
    "input_ids segment_ids? word_embedding position_embedding segment_embedding? gamma beta mask? "
    "word_scale position_scale segment_scale? gamma_scale beta_scale word_zero_point "
    "position_zero_point segment_zero_point? gamma_zero_point beta_zero_point -> output mask_index",
    FLOAT="epsilon",
)
def _embed(e: OnnxImporter, *operands: Any, **attrs: Any) -> list[Tensor]:
    triples = zip(operands[2:7], operands[8:13], operands[13:], strict=True)
    weights = [triple[0] and e.op("DequantizeLinear", *triple) for triple in triples]
    return core("microsoft.EmbedLayerNormalization")(
        e, *operands[:2], *weights, operands[7], **attrs
    )


@extension(
    MICROSOFT + "QLinearSoftmax",
    "X X_scale x_zero_point? y_scale y_zero_point -> Y",
    INT="opset! axis",
)
def _softmax(e: OnnxImporter, *operands: Any, opset: int, axis: int = -1) -> Tensor:
    (x,) = _dequantize(e, *operands[:3])
    y = e.op("Softmax", x, axis=axis) if opset >= 13 else over_last_axes(e, "Softmax", x, axis)
    return e.op("QuantizeLinear", y, *operands[3:])


@extension(MICROSOFT + "QLinearConcat", "Y_scale Y_zero_point inputs* -> Y", INT="axis!")
def _concat(e: OnnxImporter, scale: Tensor, zero: Tensor, *triples: Tensor, axis: int) -> Tensor:
    if len(triples) % 3:
        raise RuleError("operand-count", "needs a scale and a zero point for each of its parts")
    parts = (e.op("QuantizeLinear", part, scale, zero) for part in _dequantize(e, *triples))
    return e.op("Concat", *parts, axis=axis)


@extension(
    MICROSOFT + "QLinearWhere",
    "condition X x_scale x_zero_point Y y_scale y_zero_point z_scale z_zero_point -> Z",
)
def _where(e: OnnxImporter, condition: Tensor, *operands: Tensor) -> Tensor:
    chosen = e.op("Where", condition, *_dequantize(e, *operands[:6]))
    return e.op("QuantizeLinear", chosen, *operands[6:])
