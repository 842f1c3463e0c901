"""Choose how to store some weights: the form nearest to a `--dtype` that the runtime is fast in."""

from dataclasses import dataclass

from nnkit.conversion.quantize.weights.operands import Role, WeightOperand
from nnkit.graph.dtypes import FLOAT16, FLOAT32, DType, stored_bytes
from nnkit.graph.model import Node
from nnkit.support.arithmetic import ceil_div
from nnkit.support.errors import Unsupported
from nnkit.support.hints import advise_value
from nnkit.targets.target import Target

BLOCK_SIZE = 32  # the least that XNNPACK takes, and the only one in GGML's formats
HALF_RANGE = 2.0**-10, 2.0**16  # of a matrix's largest weight, for its scales to suit float16
ROW_OVERHEAD = {"onnx": 4, "tflite": 12, "circle": 4}  # TFLite lists a zero point of 8 bytes too


@dataclass(frozen=True)
class Storage:
    """How weights are rounded."""

    bits: int
    block_size: int = 0  # 0: one scale for each row
    scale_type: DType = FLOAT32
    zero_points: bool = False  # the codes are unsigned, and each block has a zero point
    signed_scales: bool = False  # so the one extra negative code can serve either side
    bfloat_scales: bool = False  # XNNPACK keeps only 8 bits of a scale
    small_pairs: bool = False  # see `largest_pair_sums`


BY_ROW = Storage(8)
ONNX_DYNAMIC = Storage(8, small_pairs=True)
ONNX_INT4 = Storage(4, BLOCK_SIZE, zero_points=True)
ONNX_INT8 = Storage(8, 2 * BLOCK_SIZE)
TFLITE_INT4 = Storage(4, BLOCK_SIZE, FLOAT16, bfloat_scales=True)
Q4_0 = Storage(4, BLOCK_SIZE, FLOAT16, signed_scales=True)
Q8_0 = Storage(8, BLOCK_SIZE, FLOAT16)

# A tied embedding makes the logits, so 4 bits cost it most. onert would need two 8-bit copies.
_TIED_INT4 = {"onnx": "weights-int8", "tflite": "dynamic-int8", "circle": "weights-int4"}


@dataclass(frozen=True)
class StorageRules:
    """The forms that a format has, and that the runtime which is to run it takes."""

    family: str
    target: Target | None

    @property
    def is_onert(self) -> bool:
        """Circle files are meant for onert."""
        return self.target.name == "onert" if self.target else self.family == "circle"

    def require(self, dtype: str) -> None:
        """Raise Unsupported if the runtime takes no weights of this type from this format."""
        if self.target and self.target.name == "tflite-micro":
            message = (
                f"{self.target.title} has no kernels for {dtype}, whose activations are floats"
            )
            hint = advise_value("dtype", "int8", "quantise the activations too, with {}")
            raise Unsupported.of("unsupported", message, hint)
        if dtype == "weights-int4" and self.family == "tflite" and self.is_onert:
            message = "onert takes 4-bit weights only in GGML's blocks, which TFLite files lack"
            raise Unsupported.of("unsupported", message, "write a .circle file")

    def choose(self, weights: WeightOperand, dtype: str) -> Storage | None:
        """None if the weights stay float: they are not finite, or integers are no smaller."""
        peak = weights.peak
        if not peak < 2.0**126:
            return None
        by_row = self.stored_bytes(weights, BY_ROW)
        blocks = self._in_blocks(weights, self._type_for(weights, dtype))
        if blocks and (blocks.scale_type == FLOAT32 or HALF_RANGE[0] <= peak < HALF_RANGE[1]):
            limit = by_row if blocks.bits < 8 else 1.5 * by_row
            if self.stored_bytes(weights, blocks) < limit:
                return blocks
        if by_row >= self.stored_bytes(weights, None):
            return None
        is_multiplied = weights.is_tied or self.is_dynamic(weights, dtype)
        is_onnx_dynamic = self.family == "onnx" and dtype == "dynamic-int8"
        return ONNX_DYNAMIC if is_onnx_dynamic and is_multiplied else BY_ROW

    def _type_for(self, weights: WeightOperand, dtype: str) -> str:
        return _TIED_INT4[self.family] if weights.is_tied and dtype == "weights-int4" else dtype

    def _in_blocks(self, weights: WeightOperand, dtype: str) -> Storage | None:
        if self.family == "onnx":
            # onnxruntime runs some DequantizeLinears at every call, and always a shared one.
            is_for_speed = weights.is_tied or (self.target and weights.role == Role.DENSE)
            if dtype == "weights-int8" and is_for_speed:
                return ONNX_INT8
            return ONNX_INT4 if dtype == "weights-int4" else None
        if weights.role in (Role.FILTER, Role.OTHER):
            return None
        if dtype == "weights-int4":
            return TFLITE_INT4 if self.family == "tflite" else Q4_0
        is_product = weights.role != Role.TABLE  # onert picks no rows of Q8_0
        return Q8_0 if self.family == "circle" and dtype == "weights-int8" and is_product else None

    def is_dynamic(self, weights: WeightOperand, dtype: str) -> bool:
        """Whether a layer with a scale for each row is to round its input as it runs."""
        node = weights.node
        if self._type_for(weights, dtype) != "dynamic-int8":
            return False
        if self.family == "onnx":  # onnxruntime's ConvInteger is slower than its Conv
            return weights.role == Role.DENSE or node.op == "LSTM"
        if weights.role == Role.FILTER:  # onert's hybrid convolution crashes on a batch
            return _is_plain_conv(node) and not self.is_onert
        return weights.role in (Role.DENSE, Role.RECURRENT)

    def stored_bytes(self, weights: WeightOperand, storage: Storage | None) -> int:
        """What the weights and their scales take in the file. None stands for floats."""
        if storage is None:
            return stored_bytes(weights.tensor.type, weights.tensor.size)
        if not storage.block_size:
            return weights.rows * (weights.depth + ROW_OVERHEAD[self.family])
        blocks = weights.rows * ceil_div(weights.depth, storage.block_size)
        codes = storage.block_size + 1 if storage.zero_points else storage.block_size
        return ceil_div(blocks * codes * storage.bits, 8) + blocks * storage.scale_type.itemsize


def _is_plain_conv(node: Node) -> bool:
    """Whether it becomes a CONV_2D with one group, the only kind with a fast hybrid kernel."""
    x, filters = node.operands[:2]
    if not node.attrs["channels_last"] or filters.rank > 4 or x.shape is None:
        return False
    return node.attrs["group"] == 1 or x.dims[-1] == filters.dims[1]
