"""Export a function of one 8-bit tensor as a look-up in a table of its 256 results."""

from dataclasses import replace

import numpy as np

from nnkit.formats.circle.exporter.writer import CircleWriter
from nnkit.graph.dtypes import FLOAT32, INT8, INT32, UINT8, integer_range
from nnkit.graph.model import Node
from nnkit.graph.quantization import QuantParams
from nnkit.graph.tensor import Tensor
from nnkit.ops import OPERATORS
from nnkit.ops.interpreter import evaluate


def export_as_table(w: CircleWriter, node: Node) -> list[Tensor] | None:
    """Write CAST, ADD and GATHER, which give what the node would between floats.

    None if the node is no such function, or the runtime lacks those kernels.
    """
    if not _is_function_of_bytes(node):
        return None
    (x,), (y,) = node.operands, node.outputs
    has_kernels = w.has_kernel_for("CAST", x) and w.has_kernel_for("GATHER", y)
    if not (has_kernels if w.job.target else w.job.tflite):
        return None
    first, last = integer_range(x.type)
    levels = Tensor.of(QuantParams.of(x).real(np.arange(first, last + 1)), FLOAT32)
    (results,) = evaluate(replace(node, inputs=[levels], outputs=[Tensor("", FLOAT32)]), [levels])
    table = QuantParams.of(y).constant(np.nan_to_num(results.data, posinf=np.inf, neginf=-np.inf))
    rows = w.write("CAST", [x], Tensor("", INT32, x.shape))
    if first:
        rows = w.op("Add", rows, Tensor.of(-first, INT32))
    return [w.write("GATHER", [table, rows], y, axis=0, batch_dims=0)]


def _is_function_of_bytes(node: Node) -> bool:
    if OPERATORS[node.op].kind != "elementwise" or node.op == "Requantize":
        return False
    if len(node.operands) != 1 or len(node.outputs) != 1 or node.operands[0].constant:
        return False
    sides = node.operands[0], node.outputs[0]
    return all(x.quant and not x.quant.per_channel and x.type in (INT8, UINT8) for x in sides)
