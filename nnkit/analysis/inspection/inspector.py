"""What a model holds, in its file's own terms. Only `weight_summaries` reads any weights."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from nnkit.analysis.inspection.options import caption, default_attributes
from nnkit.analysis.inspection.result import (
    Inspection,
    NodeSummary,
    OverridableInput,
    SignatureSummary,
    Size,
    TensorSummary,
    WeightSummary,
)
from nnkit.analysis.statistics import Statistics, statistics
from nnkit.graph.dims import Dim, unknown
from nnkit.graph.dtypes import is_float, stored_bytes, type_name
from nnkit.graph.model import Graph, Model, Node
from nnkit.graph.names import NamePair
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.ops import OPERATORS
from nnkit.passes.shape_inference import infer_shapes
from nnkit.support.errors import Error, RuleError
from nnkit.validation.shape_args import Sizes
from nnkit.validation.validate import check

MAX_SHOWN_VALUES = 8  # of a constant; a larger one is shown by its type


def shown(size: Dim) -> Size:
    """A number, a formula in the model's own symbols, or None if it is not known."""
    return size if isinstance(size, int) else None if size.anonymous else repr(size)


class Inspector:
    """Checks a model once, and works out each figure when it is first needed."""

    def __init__(self, model: Model, shapes: Sizes | None = None, lenient: bool = False) -> None:
        self.model, self.checked = model, check(model, shapes, lenient)
        ends = zip(
            [*model.inputs, *model.outputs], [*model.input_names, *model.output_names], strict=True
        )
        self._signature_names = {x: names.signature_name for x, names in reversed([*ends])}
        self.graphs = model.all_graphs()
        self.nodes = [node for graph in self.graphs for node in graph.nodes]
        # Where only the batch size is dynamic, costs are counted for one sample.
        inputs = {x: self.type_of(x) for x in self.checked.graph.inputs}
        single = {
            x: (1, *t.shape[1:]) if t.shape and not t.is_static else t.shape
            for x, t in inputs.items()
        }
        fixed = {
            x: shape
            for x, shape in single.items()
            if shape is not None and Tensor(shape=shape).is_static
        }
        self.at_batch_1 = len(fixed) == len(inputs) and not all(
            t.is_static for t in inputs.values()
        )
        self._sized = (
            infer_shapes(self.checked.graph, fixed, lenient)
            if self.at_batch_1
            else self.checked.inference
        )

    def type_of(self, tensor: Tensor) -> Tensor:
        """As inferred. Inference keeps no names and no quantisation."""
        return self.checked.inference.types.get(tensor, tensor)

    def tensor_summary(self, tensor: Tensor) -> TensorSummary:
        found, quant = self.type_of(tensor), tensor.quant
        return TensorSummary(
            name=tensor.name,
            signature_name=self._signature_names.get(tensor),
            type=found.type_text,
            dtype=None if found.dtype is None else type_name(found.dtype),
            shape=None if found.shape is None else [shown(dim) for dim in found.shape],
            quantization=quant.as_json() if quant else None,
        )

    def _end_summaries(self, tensors: list[Tensor], pairs: list[NamePair]) -> list[TensorSummary]:
        """A tensor that is listed twice has another signature name each time."""
        return [
            replace(self.tensor_summary(x), signature_name=names.signature_name)
            for x, names in zip(tensors, pairs, strict=True)
        ]

    @cached_property
    def weights(self) -> dict[Tensor, Tensor]:
        """Each constant, and what holds its value: itself, or an ONNX Constant node's attribute."""
        found = {x: x for graph in self.graphs for x in graph.tensors if x.constant is not None}
        for node in self.nodes:
            if node.kind == "Constant" and node.outputs:
                held = (v for v in node.attrs.values() if isinstance(v, Tensor) and v.constant)
                found.update(zip(node.outputs, held, strict=False))
        return found

    @cached_property
    def parameters(self) -> dict[Node, int]:
        """By the first operator that computes with them. Shapes and indices are no parameters."""
        pending = {x: weight.size for x, weight in self.weights.items() if is_parameter(weight)}
        counts: dict[Node, int] = {}
        for node in self.nodes:
            taken = sum(pending.pop(x, 0) for x in node.operands) + _in_attributes(node)
            if node.kind in _PREPARE_WEIGHTS and node.outputs and node.outputs[0] in self.stored:
                pending[node.outputs[0]] = taken
            elif taken:
                counts[node] = taken
        return counts

    @cached_property
    def stored(self) -> set[Tensor]:
        """The constants, and what follows from them alone."""
        known = set(self.weights)
        for node in self.nodes:
            if not node.subgraphs and known.issuperset(node.operands):
                known.update(node.outputs)
        return known

    @cached_property
    def macs(self) -> dict[Node, Dim]:
        counts: dict[Node, Dim] = {}
        for core in self.checked.graph.walk():
            if (count := OPERATORS[core.op].count_macs) is None:
                continue
            operands = [x and self._sized.of(x) for x in core.inputs]
            try:
                found = count(self._sized.of(core.outputs[0]), *operands, **core.attrs)
            except (Unknown, RuleError, IndexError):  # IndexError: an operand of the wrong rank
                found = unknown()
            counts[core.source] = counts.get(core.source, 0) + found
        return counts

    def total_macs(self, graph: Graph) -> Dim:
        """A subgraph counts once, and of two branches the costlier."""
        total: Dim = 0
        for core in graph.nodes:
            inner = [self.total_macs(subgraph) for subgraph in core.subgraphs]
            if core.op == "If" and len(set(inner)) > 1:
                known = [count for count in inner if isinstance(count, int)]
                total += max(known) if len(known) == len(inner) else unknown()
            else:
                total += sum(set(inner) if core.op == "If" else inner)
        sources = dict.fromkeys(core.source for core in graph.nodes)
        return total + sum(self.macs.get(node, 0) for node in sources)

    def peak_activation_bytes(self, graph: Graph) -> int | None:
        """The most bytes alive at once, if the operators run one by one as the file lists them."""
        last_use: dict[Tensor, Node | None] = {x: n for n in graph.nodes for x in n.reads()}
        last_use |= dict.fromkeys(graph.outputs)
        with suppress(Unknown):
            alive = {x: self._bytes(x) for x in graph.inputs if x not in self.stored}
            peak = now = sum(alive.values())
            for node in graph.nodes:
                for y in node.outputs:
                    if y not in self.stored and y not in alive and y.name:
                        alive[y] = self._bytes(y)
                        now += alive[y]
                inner = (self.peak_activation_bytes(sub) or 0 for sub in node.subgraphs)
                peak = max(peak, now + max(inner, default=0))
                for x in (*node.reads(), *node.outputs):
                    now -= alive.pop(x, 0) if last_use.get(x, node) is node else 0
            return peak
        return None

    def _bytes(self, tensor: Tensor) -> int:
        found = self._sized.of(tensor)
        return found.size * found.type.itemsize

    def summary(self) -> Inspection:
        model, by_type = self.model, Counter[str]()
        for weight in self.weights.values():
            by_type[_stored_type(weight)] += weight_bytes(weight)
        errors = sum(fault.severity == "error" for fault in self.checked.faults)
        return Inspection(
            path=str(model.path) if model.path else None,
            format=model.format,
            format_version=model.version,
            opsets={domain or "ai.onnx": n for domain, n in model.opsets.items()},
            producer=model.producer,
            inputs=self._end_summaries(model.inputs, model.input_names),
            overridable_inputs=[
                OverridableInput(**vars(self.tensor_summary(x)), default=_attribute(constant))
                for x, constant in model.defaults.items()
            ],
            outputs=self._end_summaries(model.outputs, model.output_names),
            graph_count=len(self.graphs),
            operator_count=len(self.nodes),
            operators=dict(Counter(node.kind for node in self.nodes).most_common()),
            parameters=sum(self.parameters.values()),
            weight_bytes=dict(by_type.most_common()),
            costs_at_batch_1=self.at_batch_1,
            macs=shown(self.total_macs(self.checked.graph)),
            peak_activation_bytes=self.peak_activation_bytes(model.graph),
            metadata=model.metadata,
            signatures=[
                SignatureSummary(
                    key=s.key,
                    subgraph=s.graph,
                    inputs=[*s.inputs],
                    outputs=[*s.outputs],
                    input_tensors={name: x.name for name, x in s.inputs.items()},
                    output_tensors={name: y.name for name, y in s.outputs.items()},
                )
                for s in model.signatures
            ],
            valid=not errors,
            faults=self.checked.faults,
            unsupported=sorted({node.kind for node in self.checked.unsupported_nodes()}),
        )

    def _few_values(self, x: Tensor | None) -> Any:
        """The values of a constant that is a setting, such as a scale or a shape, and else None."""
        weight = self.weights.get(x) if x else None
        if weight is None or weight.kind != "tensor" or weight.quant:
            return None
        if weight.dtype is None or weight.dtype.kind not in "biuf":
            return None
        is_setting = weight.size <= (1 if is_parameter(weight) else MAX_SHOWN_VALUES)
        return _attribute(weight.data.tolist()) if is_setting else None

    def node_summaries(self) -> list[NodeSummary]:
        parts: dict[Node, list[Node]] = {}
        for core in self.checked.graph.walk():
            parts.setdefault(core.source, []).append(core)
        return [
            NodeSummary(
                graph=node.scope or "main",
                index=node.index,
                op=node.kind,
                name=node.name,
                inputs=[self.tensor_summary(x) if x else None for x in node.inputs],
                outputs=[self.tensor_summary(y) for y in node.outputs],
                attributes={name: _attribute(value) for name, value in node.attrs.items()},
                parameters=self.parameters.get(node, 0),
                macs=shown(self.macs.get(node, 0)),
                default_attributes=default_attributes(node, self.model),
                values=[self._few_values(x) for x in node.inputs],
                caption=caption(node, parts.get(node, []), self.checked.inference),
            )
            for node in self.nodes
        ]

    def weight_summaries(self) -> list[WeightSummary]:
        return [self._weight_summary(tensor, weight) for tensor, weight in self.weights.items()]

    def _weight_summary(self, tensor: Tensor, weight: Tensor) -> WeightSummary:
        found = Statistics()
        if weight.kind == "tensor":
            with suppress(Error):  # a sparse tensor too large to unpack
                found = statistics(weight.data, _zero_of(weight))
        described = vars(self.tensor_summary(tensor))
        return WeightSummary(**described, bytes=weight_bytes(weight), **vars(found))


_LEARNT = (
    *("coefficients", "intercepts", "support_vectors", "rho", "prob_a", "prob_b"),
    *("nodes_values", "nodes_splits", "class_weights", "target_weights", "leaf_weights"),
    *("base_values", "offset", "scale", "imputed_value_floats"),
)
_PREPARE_WEIGHTS = ("DEQUANTIZE", "DENSIFY", "DequantizeLinear", "Cast", "Transpose", "Identity")


def _in_attributes(node: Node) -> int:
    """The parameters of a classical model's operator, which keeps them in its attributes."""
    if node.domain != "ai.onnx.ml":
        return 0
    learnt = [x for name, x in node.attrs.items() if name.removesuffix("_as_tensor") in _LEARNT]
    in_tensors = sum(x.size for x in learnt if isinstance(x, Tensor) and x.is_static)
    return in_tensors + sum(len(x) for x in learnt if isinstance(x, tuple))


def is_parameter(weight: Tensor) -> bool:
    """Whether a constant is of a type that weights have, and sizes and indices do not."""
    if weight.dtype is None:
        return False
    return bool(weight.quant) or is_float(weight.dtype) or weight.dtype.itemsize == 1


def _stored_type(weight: Tensor) -> str:
    return type_name(weight.dtype) if weight.kind == "tensor" else weight.kind


def weight_bytes(weight: Tensor) -> int:
    """What the constant takes in its file."""
    if weight.constant and weight.constant.sparse_bytes is not None:
        return weight.constant.sparse_bytes
    if weight.kind != "tensor":
        return weight.data.nbytes
    if weight.type.kind == "O":
        return sum(len(item.encode(errors="replace")) for item in weight.data.flat)
    return stored_bytes(weight.type, weight.size)


def _zero_of(weight: Tensor) -> Any:
    if (quant := weight.quant) is None or not quant.zero_point:
        return 0
    fits = 0 <= quant.axis < weight.rank and weight.sizes[quant.axis] == len(quant.zero_point)
    shape = [-1] + [1] * (weight.rank - quant.axis - 1)
    return np.reshape(quant.zero_point, shape) if fits else quant.zero_point[0]


def _attribute(value: Any) -> Any:
    """An attribute in the terms of JSON."""
    if isinstance(value, Graph):
        return f"graph of {len(value.nodes)} operators"
    if isinstance(value, Tensor):
        small = (
            value.constant is not None
            and value.size <= MAX_SHOWN_VALUES
            and value.type.kind in "biufO"
        )
        return value.data.tolist() if small else value.type_text
    if isinstance(value, bytes):
        return f"{len(value)} bytes"
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [_attribute(item) for item in value]
    if isinstance(value, float):
        return float(str(np.float32(value)))  # the shortest decimal that gives the stored float32
    return value if value is None or isinstance(value, int | str) else str(value)
