"""The table of operators that do not go into ONNX as they are, and the state of one export."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from nnkit.formats.rule_table import RuleTable
from nnkit.graph.model import Model, Node
from nnkit.graph.tensor import Tensor
from nnkit.ops.quant.integer_weights import IntegerWeights
from nnkit.support.errors import NotSupported

NEWEST_OPSET = 28  # that onnxruntime loads
COMPLEX = "works on complex numbers, which no ONNX runtime computes with"

# rewrite(exporter, *operands, **attrs) gives the results, or None if the node can stay as it is.
REWRITES: RuleTable[Tensor | Sequence[Tensor] | None] = RuleTable()
rewrites = REWRITES.register


class NeedsLaterOpset(NotSupported):
    """ONNX can say this only from a later opset on."""

    def __init__(self, opset: int) -> None:
        super().__init__(f"needs opset {opset} or later")
        self.opset = opset


@dataclass
class OnnxExport:
    opset: int
    fixed: bool  # the user chose the opset
    source: Model
    wanted: int = 0  # the opset for another try, if this one will not do
    refused: dict[Node, str] = field(default_factory=dict)  # the file's operators, and why
    layouts: dict[object, Tensor] = field(default_factory=dict)  # rounded weights, as written
    # The weights that an LSTM may read as integers, by their dequantised form.
    dynamic_weights: dict[Tensor, IntegerWeights] = field(default_factory=dict)

    def would_rise_to(self, opset: int, op: str) -> bool:
        """Whether a later opset is better than decomposing the operator in this one."""
        own = min(self.source.opsets.get("", 0), NEWEST_OPSET)
        is_quantization = op in ("QuantizeLinear", "DequantizeLinear")
        return not self.fixed and opset <= (NEWEST_OPSET if is_quantization else own)
