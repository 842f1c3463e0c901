"""Append builtin operators to a graph, with the sizes and conversions that they need."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from nnkit.formats.circle.exporter.cleanup import needed_for, prune_and_fuse
from nnkit.formats.circle.exporter.litert_support import SCHEMA_TYPES
from nnkit.formats.circle.exporter.registry import FALLBACKS, CircleExport, NoKernel, Rejected
from nnkit.formats.circle.schema import type_code
from nnkit.graph.block_quantization import BlockQuantization
from nnkit.graph.dims import Dim, Shape, Symbolic, symbol, unknown
from nnkit.graph.dtypes import (
    FLOAT16,
    FLOAT32,
    INT16,
    INT32,
    UINT8,
    UNIT_SCALE,
    Quantization,
    type_name,
)
from nnkit.graph.model import Graph, Node
from nnkit.graph.quantization import QuantParams
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.ops.core.composite import computed
from nnkit.ops.core.tracer import Tracer
from nnkit.support.errors import NotSupported
from nnkit.targets.builtins import ANY_TYPE, data_of, type_label
from nnkit.targets.litert_kernels import has_kernel, is_shifted_int16
from nnkit.targets.names import find_target
from nnkit.targets.target import EVERY_OPERATOR, Target

INT32_MAX = 2**31 - 1

MAX_NEW_SHAPE = 8  # axes in RESHAPE's option; LiteRT refuses a file with more


def with_fresh_dimensions(x: Tensor) -> Tensor:
    """A new tensor like `x`. Files misuse symbols, so each dynamic dimension gets its own."""
    shape = x.shape and tuple(dim if isinstance(dim, int) else unknown() for dim in x.shape)
    return replace(x, shape=shape, constant=None, variable=False)


def _loses_nothing(x: Tensor, y: Tensor) -> bool:
    """Whether a conversion only widens integers, or only changes a quantised tensor's sign."""
    if not (x.quant and y.quant):
        return not (x.quant or y.quant) and y.type.kind == "i" and np.can_cast(x.type, y.type)
    are_bytes = x.type.itemsize == y.type.itemsize == 1
    return are_bytes and QuantParams.of(x).signed() == QuantParams.of(y).signed()


class CircleWriter(Tracer):
    """The base of `CircleExporter`, which turns the core nodes emitted here into builtin ones."""

    def __init__(self, job: CircleExport, outer: CircleWriter | None = None) -> None:
        super().__init__(outer.origin if outer else None)
        self.job = job
        self.node = Node("", [], [])  # the one being exported
        self.live: set[Tensor] = set(outer.live if outer else ())  # those that exist at run time
        self.seen: dict[Dim, tuple[Tensor, int]] = dict(outer.seen if outer else {})
        self.signed: dict[Tensor, Tensor] = {}  # a uint8 tensor: its int8 form
        self.makers: dict[Tensor, Node] = {}
        self.exact_forms: dict[Tensor, Tensor] = {}  # a conversion that lost nothing: its operand
        self._made: dict[object, Tensor] = {}

    def enter(self, x: Tensor) -> Tensor:
        """Note that `x` exists at run time, so that its dynamic dimensions can be read from it."""
        self.live.add(x)
        for axis, dim in enumerate(x.shape or ()):
            if isinstance(dim, Symbolic):
                self.seen.setdefault(dim, (x, axis))
        return x

    def finish(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Graph:
        """Build the graph. Runtimes want each output to be its own tensor, made by an operator."""
        free, ends = {y for node in self.nodes for y in node.outputs}, []
        if self.job.is_for_onert:  # onert may reuse the memory of an output that is also read
            free -= {x for node in needed_for(outputs, self.nodes) for x in node.operands}
        for y in outputs:
            ends.append(y if y in free else self.copy(y, y))
            free.discard(y)
        graph = prune_and_fuse(Graph([*inputs], ends, self.nodes))
        for y in filter(self.job.unwritable.__contains__, graph.producers()):
            source, rejection = self.job.unwritable[y]
            self.job.refuse(source, rejection.summary, rejection.hint)
        return graph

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
        node = Node(op, [x and self.materialize(x) for x in inputs], outputs, options)
        if not has_kernel(node):
            raise NoKernel(data_of(node).type)
        return self.append(node)

    def append(self, node: Node) -> list[Tensor]:
        """Add a builtin node, or what the job's target needs in its place. Raises Rejected."""
        if self.job.target and (found := self._write_for(self.job.target, node)) is not None:
            return found
        self.nodes.append(node)
        self.makers.update(dict.fromkeys(node.outputs, node))
        return [self.enter(y) for y in node.outputs]

    def _write_for(self, target: Target, node: Node) -> list[Tensor] | None:
        """Write what the target needs in the node's place. None if it runs the node as it is."""
        if not target.resizes and not all(y.is_static for y in node.outputs):
            raise Unknown
        if node.op in ("CAST", "QUANTIZE") and (found := self._skip_conversion(node)):
            return [found]
        finding = next(target.check_node(node), None)
        reads_unwritable = not self.job.unwritable.keys().isdisjoint(node.operands)
        must_change = finding is not None or reads_unwritable
        if not (must_change or target.is_doubtful(node)):
            return None
        if (results := self._fall_back(node, must_change)) is not None or finding is None:
            return results
        rejection = Rejected(target, node, finding)
        if node.op != "CAST" or self.origin is None:
            raise rejection
        self.job.unwritable[node.outputs[0]] = self.origin.source, rejection
        return None  # its readers may yet take its operand instead

    def _fall_back(self, node: Node, must_change: bool) -> list[Tensor] | None:
        """Try the operator's own fallbacks, but none within itself.

        The general ones, which change its type, follow only for a node that cannot stay as it is.
        """
        general = FALLBACKS[EVERY_OPERATOR] if must_change else ()
        form = [
            (x.dtype, bool(x.quant), x.constant is None)
            for x in (*node.operands[:3], *node.outputs[:1])
        ]
        for fallback in (*FALLBACKS.get(node.op, ()), *general):
            if (attempt := (fallback, node.op, *form)) in self.job.attempts:
                continue
            self.job.attempts.add(attempt)
            try:
                with suppress(NoKernel, NotSupported, Unknown):
                    if (found := fallback(self, node)) is not None:
                        return [found] if isinstance(found, Tensor) else [*found]
            finally:
                self.job.attempts.remove(attempt)
        return None

    def _skip_conversion(self, node: Node) -> Tensor | None:
        """Convert from the operand of an earlier conversion that lost nothing, if there is one."""
        x, y = node.operands[0], node.outputs[0]
        if (first := self.exact_forms.get(x)) is not None:
            return self.cast(first, y.type) if node.op == "CAST" else self.requantize(first, y)
        if _loses_nothing(x, y):
            self.exact_forms[y] = x
        return None

    def has_kernel_for(self, op: str, x: Tensor) -> bool:
        """Whether the target lists the operator for the tensor's type."""
        types = self.job.target.kernels.get(op, ()) if self.job.target else ()
        return type_label(x) in types or ANY_TYPE in types

    def lacks(self, op: str, x: Tensor) -> bool:
        """Whether to do without a builtin operator for floats. Circle files are meant for onert."""
        target = self.job.target or (None if self.job.tflite else find_target("onert"))
        return x.dtype == FLOAT32 and target is not None and op not in target.kernels

    def _has_type(self, x: Tensor) -> bool:
        """Whether the format has the tensor's type. The rare ones are only for quantised blocks."""
        if isinstance(x.quant, BlockQuantization):
            return type_code(x.type.name.upper(), not self.job.tflite) is not None
        return x.kind == "RESOURCE" or type_name(x.type) in SCHEMA_TYPES

    def write(self, op: str, inputs: Sequence[Tensor | None], y: Tensor, **options: Any) -> Tensor:
        return self.write_all(op, inputs, [y], **options)[0]

    def copy(self, x: Tensor, like: Tensor) -> Tensor:
        """Copy the elements into a new tensor, with a RESHAPE."""
        sizes = self.sizes_of(x) if like.shape is None else self.shape_operand(like.shape)
        if like.shape == () and self.job.tflite:  # LiteRT takes an empty operand for a dynamic one
            return self.write("RESHAPE", [x], like, new_shape=())
        if sizes.constant and 0 < sizes.size <= MAX_NEW_SHAPE:
            return self.write("RESHAPE", [x, sizes], like, new_shape=tuple(sizes.ints()))
        return self.write("RESHAPE", [x, sizes], like)

    def requantize(self, x: Tensor, like: Tensor) -> Tensor:
        """Convert the real values of `x` to the type and quantisation of `like`."""
        if x.quant == like.quant and x.dtype == like.dtype:
            return x
        y = Tensor("", like.dtype, x.shape, like.quant)
        if is_shifted_int16(x) and not like.quant:
            return self.cast(self._dequantize_by_arithmetic(x), like.type)
        if x.quant and like.quant and (x.type, like.type) == (INT16, UINT8):  # no kernel does both
            signed = QuantParams.of(like).signed().tensor(x.shape)
            return self.requantize(self.requantize(x, signed), like)
        try:
            if like.quant:
                return self.write("QUANTIZE", [x if x.quant else self.cast(x, FLOAT32)], y)
            real = self.write("DEQUANTIZE", [x], replace(y, dtype=FLOAT32)) if x.quant else x
        except NoKernel:
            if x.quant and like.quant:
                return self.requantize(self.dequantize(x), like)
            lacking = type_name((x if x.quant else like).dtype)
            raise NotSupported(f"has no {self.job.format} kernel for quantised {lacking}") from None
        return self.cast(real, like.type)

    def dequantize(self, x: Tensor) -> Tensor:
        """Convert a quantised tensor to float32. Constants that DEQUANTIZE refuses are folded."""
        if x.quant is None:
            return x
        if x.constant is None or x.type.name in ("int4", "int8"):
            return self.requantize(x, Tensor("", FLOAT32))
        return Tensor.of(QuantParams.of(x).real(x.data), FLOAT32, x.name)

    def _dequantize_by_arithmetic(self, x: Tensor) -> Tensor:
        """Dequantise where DEQUANTIZE does not take the zero point, and so only widens."""
        params = QuantParams.of(x)
        if x.constant is not None:
            return Tensor.of(params.real(x.data), FLOAT32, x.name)
        integers = self.copy(x, replace(x, quant=UNIT_SCALE))
        rank = x.rank if params.quant.per_channel else 0
        zero = np.reshape(params.quant.zero_point, params.step(rank).shape)
        steps = self.op("Sub", self.dequantize(integers), Tensor.of(zero, FLOAT32))
        return self.op("Mul", steps, Tensor.of(params.step(rank), FLOAT32))

    def materialize(self, x: Tensor) -> Tensor:
        """Emit what makes `x` at run time, if it is a compact weight or a symbolic value."""
        if self.job.rounded.form(x):
            return self._dequantize_rounded(x)
        compact = x in self.job.compact and x.size > 1
        if not compact and (x.symbols is None or x in self.live):
            return x
        if x not in self._made:
            if compact:
                small = Tensor.of(x.data, self.job.compact[x], x.name)
                if self.job.tflite and small.type.name == "int8":  # XNNPACK folds no CAST
                    small.quant = UNIT_SCALE
                op = "DEQUANTIZE" if small.dtype == FLOAT16 or small.quant else "CAST"
                self._made[x] = self.write(op, [small], x)
            else:
                self._made[x] = self.cast(self.reshape(self.vector(x.values()), x.sizes), x.type)
        return self._made[x]

    def _dequantize_rounded(self, x: Tensor) -> Tensor:
        """Store weights as int8. Steps that DEQUANTIZE cannot take are a factor after it."""

        def split() -> tuple[Tensor, Tensor]:
            codes, steps = self.job.rounded.split(x)
            return Tensor.of(codes, name=x.name), Tensor.of(steps)

        if (key := x.constant and x.constant.key) not in self._made:
            (codes, steps), like = (
                self.job.stored_once(x, "int8", split),
                Tensor("", x.type, x.shape),
            )
            axes = [axis for axis, size in enumerate(steps.sizes) if size > 1]
            if len(axes) > 1 or self.job.is_for_onert or (steps.data <= 0).any():
                whole = self.write("DEQUANTIZE", [replace(codes, quant=UNIT_SCALE)], like)
                self._made[key] = self.op("Mul", whole, steps)
            else:
                quant = Quantization(tuple(steps.data.ravel().tolist()), (0,) * steps.size, *axes)
                self._made[key] = self.write("DEQUANTIZE", [replace(codes, quant=quant)], like)
        return self._made[key]

    # Sizes and indices, which are int32

    def int32(self, x: Tensor) -> Tensor:
        """Convert to int32. A constant is clamped to its range."""
        if x.constant is not None:
            return Tensor.of(x.data.astype(np.int64).clip(-INT32_MAX, INT32_MAX), INT32)
        return self.cast(x, INT32)

    def sizes_of(self, x: Tensor) -> Tensor:
        """The tensor's shape as an int32 vector."""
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
        """A shape for RESHAPE, with -1 where only one dimension is dynamic."""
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
