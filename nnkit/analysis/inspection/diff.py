"""Say what differs between two models: their interfaces, operators, tensors and weights.

Things are matched by name. Files of different formats share few operators and no layout, so their
operators are counted in nnkit's own terms, and a tensor may have its axes in any order.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from nnkit.analysis.compare.real_values import is_quantized_model, quant_params_of
from nnkit.analysis.inspection.inspector import MAX_SHOWN_VALUES, Inspector
from nnkit.analysis.inspection.result import (
    Change,
    ModelDiff,
    NodeChange,
    NodeSummary,
    TensorChange,
    TensorSummary,
    WeightChange,
)
from nnkit.analysis.inspection.weight_diff import compare_weights
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor
from nnkit.support.disk_cache import digest

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")


def diff_models(first: Inspector, second: Inspector) -> ModelDiff:
    """What changes from the first model to the second."""
    before, after = first.summary(), second.summary()
    same_terms = (before.format == "onnx") == (after.format == "onnx")
    inputs = _end_changes(
        [*before.inputs, *before.overridable_inputs], [*after.inputs, *after.overridable_inputs]
    )
    outputs = _end_changes(before.outputs, after.outputs)
    weights, equal_weights = compare_weights(first, second, same_terms)
    named: list[TensorChange | WeightChange] = [*inputs, *outputs, *weights]
    renamed = {x.before.name: x.after.name for x in named if x.before and x.after}
    old, new = (x.summary().operators if same_terms else _core_counts(x) for x in (first, second))
    # Quantising touches every operator, which their counts and the tensors' types say better.
    is_comparable = same_terms and is_quantized_model(first.model) == is_quantized_model(
        second.model
    )
    found = ModelDiff(
        other=after.path,
        same=False,
        properties=_changes(_properties(first), _properties(second)),
        inputs=inputs,
        outputs=outputs,
        operators=_changes(old, new, missing=0),
        operators_in_own_terms=same_terms,
        nodes=_node_changes(first, second, renamed) if is_comparable else [],
        tensors=_tensor_changes(first, second, any_order=not same_terms),
        weights=weights,
        equal_weights=equal_weights,
    )
    return replace(found, same=not any(x for x in vars(found).values() if isinstance(x, list)))


def _properties(inspector: Inspector) -> dict[str, Any]:
    found = inspector.summary()
    return {
        "format": found.format,
        **{f"opset {domain}": version for domain, version in found.opsets.items()},
        "producer": found.producer or None,
        "valid": found.valid,
        "operators": found.operator_count,
        "parameters": found.parameters,
        **{f"bytes of {dtype}": size for dtype, size in found.weight_bytes.items()},
        "MACs": found.macs,
        **{f"metadata {key}": value for key, value in found.metadata.items()},
        **{f"signature {s.key}": [s.inputs, s.outputs] for s in found.signatures},
        **{
            f"function {key[1]}": _digest(proto) for key, proto in inspector.model.functions.items()
        },
    }


def _digest(proto: Any) -> str:
    return digest(proto.SerializeToString(deterministic=True))[:8]


def _paired(before: Mapping[K, T], after: Mapping[K, T]) -> Iterator[tuple[K, T | None, T | None]]:
    for key in {**before, **after}:
        yield key, before.get(key), after.get(key)


def _changes(
    before: Mapping[str, Any], after: Mapping[str, Any], missing: Any = None
) -> list[Change]:
    return [
        Change(name, missing if old is None else old, missing if new is None else new)
        for name, old, new in _paired(before, after)
        if repr(old) != repr(new)  # by which NaN equals NaN
    ]


def _end_changes(before: list[TensorSummary], after: list[TensorSummary]) -> list[TensorChange]:
    """Inputs or outputs go by their names. Those left over go by order, if they are as many."""
    positions = {x.name: n for n, x in enumerate(after)}
    matched = {n: positions.pop(x.name) for n, x in enumerate(before) if x.name in positions}
    gone = [n for n in range(len(before)) if n not in matched]
    new = [n for n in range(len(after)) if n not in matched.values()]
    if len(gone) == len(new):
        matched, new = matched | dict(zip(gone, new, strict=True)), []
    places = [matched[n] for n in sorted(matched)]
    is_reordered, changes = places != sorted(places), []
    for n, old in enumerate(before):
        if n not in matched:
            changes.append(TensorChange(old, None))
        elif is_reordered and n != matched[n]:
            changes.append(TensorChange(old, after[matched[n]], moved=(n, matched[n])))
        elif _form(old) != _form(after[matched[n]]):
            changes.append(TensorChange(old, after[matched[n]]))
    return changes + [TensorChange(None, after[n]) for n in new]


def _form(x: TensorSummary) -> object:
    return x.name, x.type, x.quantization, type(x)


def _core_counts(inspector: Inspector) -> Counter[str]:
    """How many core operators of each kind compute on the inputs."""
    graph = inspector.checked.pruned
    nodes = (node for node in graph.walk() if not inspector.stored.issuperset(node.source.outputs))
    kinds = (node.source.kind if node.op == "Opaque" else node.op for node in nodes)
    return Counter(kind for kind in kinds if kind != "Identity")


def _numbered(named: Iterable[tuple[str, T]]) -> dict[tuple[str, int], T]:
    """By name, and by how often that name came before: files repeat names, and leave them out."""
    seen, found = Counter[str](), dict[tuple[str, int], T]()
    for name, item in named:
        found[name, seen[name]] = item
        seen[name] += 1
    return found


class _Operator(NamedTuple):
    kind: str
    output: str
    settings: dict[str, Any]


def _node_changes(
    first: Inspector, second: Inspector, renamed: Mapping[str, str]
) -> list[NodeChange]:
    """Operators go by their first output. `renamed` has the second's names for some tensors."""

    def operators(
        inspector: Inspector, names: Mapping[str, str]
    ) -> dict[tuple[str, int], _Operator]:
        found = (
            _Operator(
                row.op,
                row.outputs[0].name if row.outputs else row.name,
                _settings(node, row, names),
            )
            for node, row in zip(inspector.nodes, inspector.node_summaries(), strict=True)
            if inspector.weights.keys().isdisjoint(node.outputs)
        )
        return _numbered((names.get(x.output, x.output), x) for x in found)

    changes = []
    for _, old, new in _paired(operators(first, renamed), operators(second, {})):
        before, after = (side.kind if side else None for side in (old, new))
        details = _changes(old.settings, new.settings) if old and new and before == after else []
        if (either := old or new) and (details or before != after):
            changes.append(NodeChange(either.output, before, after, details))
    return changes


def _settings(node: Node, row: NodeSummary, names: Mapping[str, str]) -> dict[str, Any]:
    """All that decides an operator's result, but for its kind and its operands' values."""
    settings: dict[str, Any] = {}
    for position, x in enumerate(row.inputs):
        settings[f"input {position}"] = x and names.get(x.name, x.name)
    for position, y in enumerate(row.outputs[1:], 1):
        settings[f"output {position}"] = names.get(y.name, y.name)
    for name, value in node.attrs.items():
        if isinstance(value, Graph):
            settings[name] = [[x.name for x in side] for side in (value.inputs, value.outputs)]
        elif name not in row.default_attributes:
            settings[name] = _exact(value) or row.attributes[name]
    return settings


def _exact(value: Any) -> str:
    """A digest for an attribute of which a summary gives only the size, and else ""."""
    if isinstance(value, Tensor) and value.constant is not None and value.size > MAX_SHOWN_VALUES:
        return f"{value.type_text} {digest(repr(value.data.tolist()))[:8]}"
    return f"{len(value)} bytes {digest(value)[:8]}" if isinstance(value, bytes) else ""


def _tensor_changes(first: Inspector, second: Inspector, any_order: bool) -> list[TensorChange]:
    """The computed tensors that both models have, and that differ in type, shape or scale."""

    def form(x: TensorSummary) -> object:
        sizes = [size if isinstance(size, int) else -1 for size in x.shape or ()]
        shape = sorted(size for size in sizes if size != 1) if any_order else sizes
        quant = x.quantization or {}
        return x.dtype, shape, quant.get("scale"), quant.get("zero_point")

    return [
        TensorChange(old, new)
        for _, old, new in _paired(_intermediates(first), _intermediates(second))
        if old and new and form(old) != form(new)
    ]


def _intermediates(inspector: Inspector) -> dict[tuple[str, int], TensorSummary]:
    model = inspector.model
    params, skipped = quant_params_of(model), {*inspector.stored, *model.outputs}

    def summary(y: Tensor) -> TensorSummary:
        """In ONNX, the scale of integers is in the operators around them."""
        found = inspector.tensor_summary(y)
        is_integers = y in params and found.dtype == params[y].dtype.name
        return replace(found, quantization=params[y].quant.as_json()) if is_integers else found

    computed = (y for node in inspector.nodes for y in node.outputs if y not in skipped)
    return _numbered((y.name, summary(y)) for y in computed if y.name)
