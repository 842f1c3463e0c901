"""Export reductions, CumSum and TopK."""

from dataclasses import replace
from typing import Any

from nnkit.formats.onnx.exporter.exporter import OnnxExporter
from nnkit.formats.onnx.exporter.registry import rewrites
from nnkit.formats.onnx.exporter.shape_math import Numbers
from nnkit.graph.dtypes import INT64, is_float
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import given
from nnkit.ops.math.reduce import REDUCTIONS


@rewrites("CumSum", "CumProd")
def _cumulative(e: OnnxExporter, x: Tensor, axis: Tensor, **attrs: Any) -> list[Tensor]:
    return e.keep(x, e.reshape(axis, ()), **attrs)


@rewrites("TopK")
def _top_k(e: OnnxExporter, x: Tensor, k: Tensor, **attrs: Any) -> list[Tensor]:
    if k.constant is not None and not k.data.any():  # which onnx's checker refuses
        nothing = e.slice(x, attrs["axis"], 0, 0)
        return [nothing, e.cast(nothing, INT64)]
    outputs = [*e.node.outputs, Tensor("", INT64)][:2]
    return e.write(replace(e.node, inputs=[x, e.reshape(k, [1])], outputs=outputs))


@rewrites(*REDUCTIONS)
def _reduce(e: OnnxExporter, x: Tensor, axes: Tensor | None = None, **attrs: Any) -> Any:
    op, axes = e.node.op, given(axes)
    if op == "ReduceMean" and x.dtype is not None and not is_float(x.dtype):
        total = e.op("ReduceSum", e.cast(x, INT64), axes, **attrs)
        count = Numbers(e, e.op("Size", x)) // Numbers(e, e.op("Size", total)).at_least(1)
        return e.cast(e.op("Div", total, count.at_least(1).tensor), x.type)
    if axes is None and attrs["noop_with_empty_axes"]:
        is_plain = op in ("ReduceSum", "ReduceProd", "ReduceMean", "ReduceMax", "ReduceMin")
        return x if is_plain else e.op(op, e.unsqueeze(x, 0), e.ints([0]), keepdims=0)
    if axes is not None and axes.constant is not None:
        named = axes.ints() if x.shape is None else [axis % x.rank for axis in axes.ints()]
        axes = e.ints(sorted(set(named)))
    if axes is None or axes.is_static:
        attrs["noop_with_empty_axes"] = 0
    return e.keep(x, axes and e.reshape(axes, [-1]), **attrs)
