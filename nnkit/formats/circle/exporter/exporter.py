"""Choose builtin operators for core ones.

A rule either writes a builtin operator, or emits simpler core ones, which come back here. An
operator that no rule takes is decomposed. Attempts that come to nothing leave unused nodes behind,
which `tidy` drops.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from nnkit.formats.circle.exporter import retype, sequences
from nnkit.formats.circle.exporter.cleanup import needed_for, tidy
from nnkit.formats.circle.exporter.dynamic_shapes import decomposed
from nnkit.formats.circle.exporter.litert_support import (
    SCHEMA_TYPES,
    data_of,
    has_kernel,
    is_shifted_int16,
)
from nnkit.formats.circle.exporter.registry import RULES, CircleExport, NoKernel
from nnkit.formats.circle.schema import type_code
from nnkit.graph.block_quantization import BlockQuantization
from nnkit.graph.dims import Dim, Shape, Symbolic, symbol, unknown
from nnkit.graph.dtypes import FLOAT16, FLOAT32, INT32, UINT8, Quantization, type_name
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.ops import OPERATORS
from nnkit.ops.core.composite import computed
from nnkit.ops.core.decompose import is_foldable, is_narrow, widen
from nnkit.ops.core.tracer import Tracer
from nnkit.passes.fuse_activations import fuse_gelu
from nnkit.passes.rewrite import fold
from nnkit.support.errors import NotSupported, RuleError

INT32_MAX = 2**31 - 1

MAX_NEW_SHAPE = 8  # axes in RESHAPE's option; LiteRT refuses a file with more


def with_fresh_dimensions(x: Tensor) -> Tensor:
    """A new tensor like `x`. Exporters misuse symbols, so each open size gets one of its own."""
    shape = x.shape and tuple(dim if isinstance(dim, int) else unknown() for dim in x.shape)
    return replace(x, shape=shape, constant=None, variable=False)


class CircleExporter(Tracer):
    def __init__(self, job: CircleExport, outer: CircleExporter | None = None) -> None:
        super().__init__(outer.origin if outer else None)
        self.job = job
        self.node = Node("", [], [])  # the one being spelled
        self.live: set[Tensor] = set(outer.live if outer else ())  # those that exist at run time
        self.seen: dict[Dim, tuple[Tensor, int]] = dict(outer.seen if outer else {})
        self.signed: dict[Tensor, Tensor] = {}  # a uint8 tensor: its int8 form
        self._made: dict[object, Tensor] = {}

    # The model's graph

    def enter(self, x: Tensor) -> Tensor:
        """Note that `x` exists, and that its open sizes can be read from it."""
        self.live.add(x)
        for axis, dim in enumerate(x.shape or ()):
            if isinstance(dim, Symbolic):
                self.seen.setdefault(dim, (x, axis))
        return x

    def inline(self, graph: Graph, arguments: Sequence[Tensor]) -> list[Tensor]:
        """Write a typed graph's nodes. Those that cannot be written are noted in the job."""
        new, origin = dict(zip(graph.inputs, arguments, strict=True)), self.origin
        for old in fuse_gelu(graph).nodes:
            self.origin = old.source
            operands = [x and new.get(x, x) for x in old.inputs]
            outputs = [*map(with_fresh_dimensions, old.outputs)]
            results = self._attempt(Node(old.op, operands, outputs, old.attrs, origin=old.source))
            for declared, y in zip(old.outputs, results, strict=True):
                new[declared] = y
                if y.constant is None:
                    y.name = y.name or declared.name
        self.origin = origin
        return [new.get(y, y) for y in graph.outputs]

    def _attempt(self, node: Node) -> list[Tensor]:
        try:
            if any(x.is_container for x in (*node.operands, *node.outputs)):
                return sequences.follow(self, node)
            if node.op == "Opaque":
                raise NotSupported(node.attrs["reason"] or "is not supported")
            pairs = zip(self.place(node), node.outputs, strict=True)
            return [self._as_declared(y, declared) for y, declared in pairs]
        except Unknown:
            reason = (
                f"can be written as {self.job.format} only with fixed sizes and constant settings"
            )
        except RuleError as error:
            reason = error.summary
        except OverflowError:
            reason = f"has a size past {INT32_MAX:,}, the most that {self.job.format} holds"
        self.job.refused.setdefault(node.source, reason)
        return [self.enter(y) for y in node.outputs]

    def _as_declared(self, y: Tensor, declared: Tensor) -> Tensor:
        if y.quant != declared.quant:
            return self.copy(y, replace(y, quant=declared.quant))
        if y in self.live and declared.shape is not None and not y.is_static:
            pairs = zip(y.shape or declared.shape, declared.shape, strict=True)
            y.shape = tuple(known if isinstance(known, int) else own for own, known in pairs)
            self.enter(y)
        return y

    def finish(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Graph:
        """Runtimes want each output to be a tensor of its own, which some operator makes."""
        free, ends = {y for node in self.nodes for y in node.outputs}, []
        if not self.job.tflite:  # onert may reuse the memory of an output that is also read
            free -= {x for node in needed_for(outputs, self.nodes) for x in node.operands}
        for y in outputs:
            ends.append(y if y in free else self.copy(y, y))
            free.discard(y)
        return tidy(Graph([*inputs], ends, self.nodes))

    # Core nodes

    def emit(
        self, op: str, inputs: Sequence[Tensor | None], attrs: dict[str, Any], count: int = 1
    ) -> list[Tensor]:
        """Moved values keep their scale, and computed ones take that of the node being spelled."""
        operator, scaled = OPERATORS[op], [x for x in inputs if x and x.quant]
        if not scaled or operator.kind == "exact":
            return super().emit(op, inputs, attrs, count)
        attrs, moves = operator.complete(attrs), operator.kind == "moves"
        plain = [
            Tensor("", FLOAT32, x.shape) if x and x.quant and not moves else x and x.stored()
            for x in inputs
        ]
        outputs, like = operator.infer(plain, attrs, count), self.node.outputs[0]
        for y in outputs:
            if moves:
                y.quant = _moved_scales(op, scaled[0], inputs, y)
            elif y.dtype == FLOAT32 and like.quant:
                y.dtype, y.quant = like.dtype, like.quant
        return self.place(Node(op, list(inputs), outputs, attrs, origin=self.origin))

    def place(self, node: Node) -> list[Tensor]:
        if all(y.constant is not None for y in node.outputs):
            return node.outputs
        if all(map(_is_empty, node.outputs)):
            return [*map(_known_if_empty, node.outputs)]
        node = replace(node, inputs=[x and _known_if_empty(x) for x in node.inputs])
        tensors = (*node.operands, *node.outputs)
        quantized = any(x.quant for x in tensors) and OPERATORS[node.op].kind != "exact"
        only_moves = OPERATORS[node.op].kind == "moves" and node.op != "Concat"
        if is_foldable(node) and (only_moves or not quantized) and not node.subgraphs:
            return self._fold(node)
        if is_narrow(node) and not quantized:
            return widen(self, node)
        try:
            return self.export_node(node)
        except NoKernel as lack:
            if not quantized:
                return retype.in_another_type(self, node, lack.dtype)
        if any(x.quant and x.dtype == UINT8 for x in tensors):
            with suppress(NoKernel):
                return retype.as_signed(self, node)
        return retype.as_real(self, node)

    def export_node(self, node: Node) -> list[Tensor]:
        outer, self.node = self.node, node
        try:
            if node.op in RULES:
                found = RULES[node.op](self, node.outputs[0], *node.inputs, **node.attrs)
                if found is not None:
                    return [found] if isinstance(found, Tensor) else [*found][: len(node.outputs)]
            operator = OPERATORS[node.op]
            scaled = [x for x in (*node.operands, *node.outputs) if x.quant]
            if scaled and operator.kind in ("elementwise", "computes"):
                raise NoKernel(scaled[0].type)
            if operator.decompose is None:
                raise NotSupported(f"has no {self.job.format} form")
            if operator.kind == "exact":
                stored = [x.stored() if x and x.constant else x for x in node.inputs]
                return decomposed(self, replace(node, inputs=stored))
            return decomposed(self, node)
        finally:
            self.node = outer

    def _fold(self, node: Node) -> list[Tensor]:
        """Widened float16 weights are remembered as such, however they are rearranged."""
        inputs, outputs = [x and x.stored() for x in node.inputs], node.outputs
        found = fold(replace(node, inputs=inputs, outputs=[y.stored() for y in outputs]))
        results = [replace(y, quant=like.quant) for y, like in zip(found, outputs, strict=True)]
        floats = [x for x in node.operands if x.type.kind == "f"]
        kinds = {self.job.compact.get(x, x.type) for x in floats}
        if len(kinds) == 1 and (node.op == "Cast" or OPERATORS[node.op].kind == "moves"):
            (kind,) = kinds
            if kind.itemsize < 4:
                self.job.compact.update({y: kind for y in results if y.dtype == FLOAT32})
        return results

    def scan(
        self,
        step: Callable[..., Sequence[Tensor]],
        states: Sequence[Tensor],
        sequences: Sequence[Tensor],
    ) -> list[Tensor]:
        from nnkit.formats.circle.exporter.loops import scan

        return scan(self, step, states, sequences)

    # Builtin nodes

    def write_all(
        self, op: str, inputs: Sequence[Tensor | None], likes: Sequence[Tensor], **options: Any
    ) -> list[Tensor]:
        """Add a builtin operator whose outputs have the types of `likes`. Raises NoKernel."""
        for x in (*filter(None, inputs), *likes):
            if not self._has_type(x):
                raise NotSupported(f"needs {type_name(x.dtype)}, which {self.job.format} lacks")
            if any(isinstance(dim, int) and dim > INT32_MAX for dim in x.shape or ()):
                raise NotSupported(f"has an axis too long for {self.job.format}")
        if op in ("ADD", "SUB"):
            options["pot_scale_int16"] = self.node.attrs.get("pot_scale_int16", False)
        outputs = [replace(y, name="", constant=None) for y in likes]
        node = Node(op, [x and self._at_run_time(x) for x in inputs], outputs, options)
        if not has_kernel(node):
            raise NoKernel(data_of(node).type)
        self.nodes.append(node)
        return [self.enter(y) for y in outputs]

    def _has_type(self, x: Tensor) -> bool:
        """Only block-quantised weights are written in the types that few kernels take."""
        if isinstance(x.quant, BlockQuantization):
            return type_code(x.type.name.upper(), not self.job.tflite) is not None
        return x.kind == "RESOURCE" or type_name(x.type) in SCHEMA_TYPES

    def write(self, op: str, inputs: Sequence[Tensor | None], y: Tensor, **options: Any) -> Tensor:
        return self.write_all(op, inputs, [y], **options)[0]

    def avoids(self, x: Tensor) -> bool:
        """Whether to do without a builtin operator that onert lacks: for floats, in Circle."""
        return not self.job.tflite and x.dtype == FLOAT32

    def copy(self, x: Tensor, like: Tensor) -> Tensor:
        """The same elements in a new tensor."""
        sizes = self.sizes_of(x) if like.shape is None else self.shape_operand(like.shape)
        if sizes.constant and 0 < sizes.size <= MAX_NEW_SHAPE:
            return self.write("RESHAPE", [x, sizes], like, new_shape=tuple(sizes.ints()))
        return self.write("RESHAPE", [x, sizes], like)

    def requantize(self, x: Tensor, like: Tensor) -> Tensor:
        """The real values of `x`, stored as `like` stores them."""
        if x.quant == like.quant and x.dtype == like.dtype:
            return x
        y = Tensor("", like.dtype, x.shape, like.quant)
        if is_shifted_int16(x) and not like.quant:
            return self.cast(retype.real_by_steps(self, x), like.type)
        try:
            if like.quant:
                return self.write("QUANTIZE", [x if x.quant else self.cast(x, FLOAT32)], y)
            real = self.write("DEQUANTIZE", [x], replace(y, dtype=FLOAT32)) if x.quant else x
        except NoKernel:
            if x.quant and like.quant:
                return self.requantize(retype.real_values(self, x), like)
            lacking = type_name((x if x.quant else like).dtype)
            raise NotSupported(f"has no {self.job.format} kernel for quantised {lacking}") from None
        return self.cast(real, like.type)

    def _at_run_time(self, x: Tensor) -> Tensor:
        """Compact weights are widened where they are used, and symbolic values are computed."""
        compact = x in self.job.compact and x.size > 1
        if not compact and (x.symbols is None or x in self.live):
            return x
        if x not in self._made:
            if compact:
                small = Tensor.of(x.data, self.job.compact[x], x.name)
                op = "DEQUANTIZE" if small.dtype == FLOAT16 else "CAST"
                self._made[x] = self.write(op, [small], x)
            else:
                self._made[x] = self.cast(self.reshape(self.vector(x.values()), x.sizes), x.type)
        return self._made[x]

    # Sizes and indices, which are int32

    def int32(self, x: Tensor) -> Tensor:
        if x.constant is not None:
            return Tensor.of(x.data.astype(np.int64).clip(-INT32_MAX, INT32_MAX), INT32)
        return self.cast(x, INT32)

    def sizes_of(self, x: Tensor) -> Tensor:
        if x.is_static:
            return Tensor.of(x.sizes, INT32)
        if ("sizes", x) not in self._made:
            y = Tensor("", INT32, (unknown() if x.shape is None else x.rank,))
            self._made["sizes", x] = self.write("SHAPE", [x], y, out_type="INT32")
        return self._made["sizes", x]

    def vector(self, dims: Sequence[Dim]) -> Tensor:
        """Sizes as an operand. Raises Unknown if one cannot be read from any tensor."""
        if all(isinstance(dim, int) for dim in dims):
            return self.int32(self.ints(dims))  # type: ignore[arg-type]
        return self.op("Concat", *map(self._size, dims), axis=0)

    def shape_operand(self, dims: Shape) -> Tensor:
        """RESHAPE works out one open size for itself."""
        if sum(isinstance(dim, Symbolic) for dim in dims) == 1 and 0 not in dims:
            return self.vector([dim if isinstance(dim, int) else -1 for dim in dims])
        return self.vector(dims)

    def _size(self, dim: Dim) -> Tensor:
        if not isinstance(dim, Symbolic):
            return self.vector([dim])
        if dim not in self._made:
            self._made[dim] = self._measure(dim)
        return self._made[dim]

    def _measure(self, dim: Symbolic) -> Tensor:
        if dim in self.seen:
            x, axis = self.seen[dim]
            return self.slice(self.sizes_of(x), 0, axis, axis + 1)
        if not all(symbol(name) in self.seen for names in dim.terms for name in names):
            raise Unknown
        return computed(self, dim, self._size)


def _is_empty(x: Tensor) -> bool:
    return x.is_static and not x.size and x.dtype is not None


def _known_if_empty(x: Tensor) -> Tensor:
    """Many kernels fail on a tensor without elements, so such nodes are folded away."""
    if x.constant is not None or not _is_empty(x):
        return x
    return replace(Tensor.of(np.empty(x.sizes, x.type)), quant=x.quant)


def _moved_scales(op: str, x: Tensor, inputs: Sequence[Any], y: Tensor) -> Quantization | None:
    """Weights with a scale for each channel are transposed, and given more axes."""
    if x.quant is None or not x.quant.per_channel:
        return x.quant
    if op == "Transpose":
        return replace(x.quant, axis=inputs[1].ints().index(x.quant.axis))
    if op == "Unsqueeze":
        added = {axis % y.rank for axis in inputs[1].ints()}
        return replace(x.quant, axis=[a for a in range(y.rank) if a not in added][x.quant.axis])
    if y.shape == x.shape:
        return x.quant
    raise NoKernel(x.type)
