"""Export recurrent layers. Circle's become their decomposition, a Scan, unless ONNX's LSTM fits."""

from typing import Any

from nnkit.formats.onnx.exporter.exporter import OnnxExporter
from nnkit.formats.onnx.exporter.ops.weight_only import write_dynamic_lstm
from nnkit.formats.onnx.exporter.registry import rewrites
from nnkit.graph.dtypes import FLOAT64
from nnkit.graph.tensor import Tensor
from nnkit.ops.circle.rnn import Lstm
from nnkit.ops.core.composite import reshaped

_GATES = ("input", "output", "forget", "cell")  # in ONNX's order


@rewrites("RNN", "GRU", "LSTM")
def _recurrent(e: OnnxExporter, *operands: Any, **attrs: Any) -> list[Tensor]:
    """Set hidden_size and put time first, as onnxruntime needs."""
    attrs["hidden_size"] = attrs["hidden_size"] or Tensor(shape=operands[2].dims[2:]).size
    if attrs.get("byte_factors") and not attrs["layout"]:
        return write_dynamic_lstm(e, *operands, **attrs) or e.decompose_current()
    if not attrs["layout"]:
        return e.keep(*operands, **attrs)
    swapped = [
        x and e.transpose(x, [1, 0, 2]) if i in (0, 5, 6) else x for i, x in enumerate(operands)
    ]
    y, *states = e.emit(e.node.op, swapped, attrs | {"layout": 0}, len(e.node.outputs))
    return [e.transpose(y, [2, 0, 1, 3]), *(e.transpose(state, [1, 0, 2]) for state in states)]


@rewrites("circle.LSTM")
def _lstm_layer(e: OnnxExporter, *operands: Tensor | None, **attrs: Any) -> list[Tensor] | None:
    """Export as ONNX's LSTM if it is a plain one. ONNX's `clip` cannot bound the cell."""
    m = Lstm.of(operands)
    has_more = m.norms or m.extra or m.projection or attrs["cell_clip"] or len(m.gates) < 4
    if has_more or attrs["activation"] != "TANH" or m.x.rank != 3 or m.x.type == FLOAT64:
        return None

    def stacked(table: dict[str, Tensor]) -> Tensor:
        return e.unsqueeze(e.op("Concat", *(table[g] for g in _GATES if g in table), axis=0), 0)

    order, cells = [0, 1, 2] if attrs["time_major"] else [1, 0, 2], m.biases["cell"].size
    biases = e.op("Concat", stacked(m.biases), e.fill([1, 4 * cells], 0, m.x.type), axis=1)
    inputs = [e.transpose(m.x, order), stacked(m.weights), stacked(m.recurrence), biases, None]
    inputs += [e.reshape(state, [1, -1, cells]) for state in (m.hidden, m.cell)]
    inputs += [stacked(m.peepholes)] if m.peepholes else []
    direction = "reverse" if attrs["backward"] else "forward"
    y, hidden, cell = e.emit("LSTM", inputs, {"direction": direction}, 3)
    y = e.transpose(e.op("Squeeze", y, e.ints([1])), order)
    return [y, reshaped(e, hidden, m.hidden.dims), reshaped(e, cell, m.cell.dims)]
