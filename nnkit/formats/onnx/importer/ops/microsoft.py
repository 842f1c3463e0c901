"""Import the float operators that onnxruntime's optimisers and generative exports write."""

from typing import Any

from nnkit.formats.onnx.importer.contrib import MICROSOFT, core, extension
from nnkit.formats.onnx.importer.importer import OnnxImporter
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import has_length
from nnkit.support.errors import NotSupported
from nnkit.support.text import quote

extension(
    MICROSOFT + "MultiHeadAttention",
    "query key? value? bias? key_padding_mask? attention_bias? past_key? past_value? "
    "past_sequence_length?! cache_indirection?! -> output present_key? present_value? qk?!",
    INT="num_heads! unidirectional",
    FLOAT="scale mask_filter_value",
)(core("microsoft.MultiHeadAttention"))


@extension(
    MICROSOFT + "Attention",
    "input weights bias? mask_index? past? attention_bias? past_sequence_length?! "
    "-> output present?",
    {"do_rotary": 0, "rotary_embedding_dim": 0, "past_present_share_buffer": 0},
    INT="num_heads! unidirectional do_rotary rotary_embedding_dim past_present_share_buffer",
    INTS="qkv_hidden_sizes",
    FLOAT="scale mask_filter_value",
)
def _attention(
    e: OnnxImporter, x: Tensor, weights: Tensor, bias: Tensor | None, *others: Any, **attrs: Any
) -> list[Tensor]:
    joined = _add_bias(e, e.op("MatMul", x, weights), bias)
    return core("microsoft.Attention")(e, joined, *others, **attrs)


@extension(
    MICROSOFT + "GroupQueryAttention",
    "query key? value? past_key? past_value? seqlens_k total_sequence_length cos_cache? sin_cache? "
    "position_ids? attention_bias? head_sink? k_scale?! v_scale?! q_norm_weight?! k_norm_weight?! "
    "query_seqlens?! -> output present_key? present_value? output_qk?!",
    {
        **dict.fromkeys(("qk_output", "sliding_window_cache", "kv_cache_bit_width"), 0),
        **dict.fromkeys(("k_quant_type", "v_quant_type"), "NONE"),
    },
    INT="num_heads! kv_num_heads! causal local_window_size smooth_softmax do_rotary "
    "rotary_interleaved qk_output sliding_window_cache kv_cache_bit_width",
    FLOAT="scale softcap qk_norm_epsilon q_norm_epsilon k_norm_epsilon",
    STRING="k_quant_type v_quant_type",
)
def _group_query_attention(e: OnnxImporter, *operands: Any, **attrs: Any) -> list[Tensor]:
    """Drop the epsilons, which mean nothing without the weights of their norms."""
    attrs = {name: value for name, value in attrs.items() if not name.endswith("_norm_epsilon")}
    return core("microsoft.GroupQueryAttention")(e, *operands, **attrs)


extension(
    MICROSOFT + "RotaryEmbedding",
    "input position_ids cos_cache sin_cache -> output",
    {"scale": 1.0, "is_packed_batching": 0},
    INT="interleaved num_heads rotary_embedding_dim is_packed_batching",
    FLOAT="scale",
)(core("microsoft.RotaryEmbedding"))

_SKIP_RESULTS = "output mean? inv_std_var? input_skip_bias_sum?"

extension(
    MICROSOFT + "SkipLayerNormalization",
    f"input skip gamma beta? bias? -> {_SKIP_RESULTS}",
    FLOAT="epsilon",
)(core("microsoft.SkipLayerNormalization"))


@extension(
    MICROSOFT + "SkipSimplifiedLayerNormalization",
    f"input skip gamma bias? -> {_SKIP_RESULTS}",
    FLOAT="epsilon",
)
def _skip_rms(e: OnnxImporter, *operands: Any, **attrs: Any) -> list[Tensor]:
    return core("microsoft.SkipLayerNormalization", center=0)(
        e, *operands[:3], None, operands[3], **attrs
    )


extension(
    "SimplifiedLayerNormalization",
    "X scale -> Y inv_std_var?!",
    INT="axis stash_type",
    FLOAT="epsilon",
)(core("RMSNormalization"))


@extension(
    MICROSOFT + "EmbedLayerNormalization",
    "input_ids segment_ids? word_embedding position_embedding segment_embedding? gamma beta mask? "
    "position_ids? -> output mask_index? embedding_sum?",
    INT="mask_index_type",
    FLOAT="epsilon",
)
def _embed(e: OnnxImporter, *operands: Any, mask_index_type: int = 1, **attrs: Any) -> list[Tensor]:
    """mask_index_type only tells onnxruntime's shape inference whether that output is there."""
    return core("microsoft.EmbedLayerNormalization")(e, *operands, **attrs)


def _add_bias(e: OnnxImporter, x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else e.op("Add", x, bias)


@extension(MICROSOFT + "Gelu", "X -> Y")
@extension(MICROSOFT + "BiasGelu", "A B -> C")
def _gelu(e: OnnxImporter, x: Tensor, bias: Tensor | None = None) -> Tensor:
    return e.op("Gelu", _add_bias(e, x, bias))


@extension(MICROSOFT + "FastGelu", "X bias? -> Y")
def _fast_gelu(e: OnnxImporter, x: Tensor, bias: Tensor | None) -> Tensor:
    return e.op("Gelu", _add_bias(e, x, bias), approximate="tanh")


@extension(MICROSOFT + "QuickGelu", "X -> Y", FLOAT="alpha")
def _quick_gelu(e: OnnxImporter, x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return e.op("Swish", x, alpha=alpha)


extension(
    MICROSOFT + "FusedMatMul",
    "A B -> Y",
    INT="transA transB transBatchA transBatchB",
    FLOAT="alpha",
)(core("microsoft.FusedMatMul"))

# Each activation's attributes, in the order of FusedConv's activation_params.
_ACTIVATIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish"), ()),
    **dict.fromkeys(("LeakyRelu", "Elu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
}


def _activate(e: OnnxImporter, x: Tensor, activation: str, attrs: dict[str, float]) -> Tensor:
    if activation and activation not in _ACTIVATIONS:
        raise NotSupported(f"is not supported with the activation {quote(activation)}")
    return e.op(activation, x, **attrs) if activation else x


@extension(
    MICROSOFT + "FusedConv",
    "X W B? Z? -> Y",
    INT="group",
    INTS="kernel_shape strides dilations pads",
    STRING="auto_pad activation",
    FLOATS="activation_params",
)
def _fused_conv(e: OnnxImporter, *operands: Any, activation: str = "", **attrs: Any) -> Tensor:
    values = attrs.pop("activation_params", ())
    y = _add_bias(e, e.op("Conv", *operands[:3], **attrs), operands[3])
    names = ("min", "max") if activation == "Clip" else _ACTIVATIONS.get(activation, ())
    if names:
        has_length("activation_params", values, len(names))
    if activation == "Clip":
        return e.op("Clip", y, *(e.op("CastLike", Tensor.of(bound), y) for bound in values))
    return _activate(e, y, activation, dict(zip(names, values, strict=False)))


@extension(
    MICROSOFT + "FusedGemm",
    "A B C? -> Y",
    INT="transA transB",
    FLOAT="alpha beta activation_alpha activation_beta activation_gamma",
    STRING="activation",
)
def _fused_gemm(e: OnnxImporter, *operands: Any, activation: str = "", **attrs: Any) -> Tensor:
    own = [name for name in attrs if name.startswith("activation_")]
    settings = {name.removeprefix("activation_"): attrs.pop(name) for name in own}
    return _activate(e, e.op("Gemm", *operands, **attrs), activation, settings)
