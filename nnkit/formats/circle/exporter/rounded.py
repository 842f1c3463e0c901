"""Constants that came from DequantizeWeights, and go into the file as integers again.

Rules see such weights as any float constant, which they may transpose, slice and join. The step of
each element is moved alike, so the integers can be found again in whatever layout is written.
"""

from dataclasses import dataclass, replace

import numpy as np

from nnkit.graph.dtypes import FLOAT32, INT8, Array, DType
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.ops import OPERATORS
from nnkit.ops.quant.integer_weights import IntegerWeights
from nnkit.passes.rewrite import fold, peek


@dataclass(frozen=True)
class Form:
    """How the weights were stored, and whether their layer is to round its input."""

    code_type: DType
    scale_type: DType
    block_size: int
    dynamic: bool


class RoundedConstants:
    def __init__(self) -> None:
        self.known: dict[Tensor, tuple[Tensor, Form]] = {}  # with each element's step

    def follow(self, node: Node, results: list[Tensor]) -> None:
        """Note which results of a folded node are such weights."""
        if node.op == "DequantizeWeights":
            codes, scales = node.operands[:2]
            form = Form(codes.type, scales.type, node.attrs["block_size"], node.attrs["dynamic"])
            inputs = [Tensor.of(np.ones(codes.sizes, INT8)), *node.inputs[1:]]
        else:
            floats = [x for x in node.operands if x.dtype == FLOAT32]
            forms = {self.known[x][1] if x in self.known else None for x in floats}
            if OPERATORS[node.op].kind != "moves" or len(forms) != 1 or not (only := forms.pop()):
                return
            form, inputs = only, [self.known[x][0] if x in self.known else x for x in node.inputs]
        for y, steps in zip(results, fold(replace(node, inputs=[*inputs])), strict=True):
            self.known[y] = steps, form

    def form(self, x: Tensor) -> Form | None:
        return self.known[x][1] if x in self.known else None

    def split(self, x: Tensor) -> tuple[Array, Array]:
        """The int8 codes and their steps, which have size 1 on each axis where they are equal."""
        steps = peek(self.known[x][0])
        codes = np.rint(np.divide(peek(x), steps, np.zeros_like(steps), where=steps != 0))
        for axis in range(steps.ndim):
            if (steps == (first := steps.take([0], axis))).all():
                steps = first
        return codes.astype(INT8), steps

    def as_matrix(self, x: Tensor) -> IntegerWeights | None:
        """A matrix in its own form again, unless its scales no longer lie along its rows."""
        (codes, steps), form = self.split(x), self.known[x][1]
        size, steps = form.block_size or x.sizes[1], np.broadcast_to(steps, x.sizes)
        scales = steps[:, ::size]
        if (scales.repeat(size, 1)[:, : x.sizes[1]] != steps).any():
            return None
        parts = Tensor.of(codes, form.code_type), Tensor.of(scales, form.scale_type)
        return IntegerWeights(*parts, None, form.block_size)
