"""Word what `inspect --diff` has found."""

import math
from collections import Counter
from typing import Any

from nnkit.analysis.inspection.result import (
    Change,
    ModelDiff,
    NodeChange,
    OverridableInput,
    TensorChange,
    TensorSummary,
    WeightChange,
)
from nnkit.support.text import count, quote

LONGEST_VALUE = 72  # characters; --json has it all
MAX_RETYPED = 3  # tensors with one change of type that are named, and not just counted


def describe_diff(diff: ModelDiff) -> dict[str, list[str]]:
    """The lines under each label. Those of weights have the largest changes first."""
    if diff.same:
        return {"same": ["the interface, the operators and the weights are equal"]}
    counts = [f"{x.name} {_arrow(x)}" for x in diff.operators]
    if counts and not diff.operators_in_own_terms:
        counts.insert(0, "counted in nnkit's own operators, since the formats differ:")
    ranked = sorted(diff.weights, key=lambda x: math.inf if x.sqnr is None else x.sqnr)
    return {
        "model": [f"{x.name}: {_arrow(x)}" for x in diff.properties],
        "input": [*map(_describe_tensor, diff.inputs)],
        "output": [*map(_describe_tensor, diff.outputs)],
        "operators": counts,
        "operator": [*map(_describe_node, diff.nodes)],
        "tensor": _describe_tensors(diff.tensors),
        "weights": [_tally(diff)],
        "weight": [*map(_describe_weight, ranked)],
    }


def type_text(tensor: TensorSummary) -> str:
    quantization = tensor.quantization
    return tensor.type + (f" ({quantization['text']})" if quantization else "")


def _value(value: Any) -> str:
    if value is None:
        return "none"
    text = f"{value:,}" if type(value) is int else str(value)
    return text if len(text) <= LONGEST_VALUE else f"{text[:LONGEST_VALUE]}..."


def _arrow(change: Change) -> str:
    return f"{_value(change.before)} -> {_value(change.after)}"


def _describe_pair(before: TensorSummary | None, after: TensorSummary | None) -> str:
    """`-` for what only the first model has, `+` for the second, and `~` for what both have."""

    def form(x: TensorSummary) -> str:
        return type_text(x) + (" with a default" if isinstance(x, OverridableInput) else "")

    if before and after:
        names, forms = (
            " -> ".join(dict.fromkeys(map(word, (before, after)))) for word in (_name, form)
        )
        return f"~ {names} {forms}"
    only = before or after
    assert only is not None
    return f"{'-' if before else '+'} {_name(only)} {form(only)}"


def _name(x: TensorSummary) -> str:
    return quote(x.name)


def _describe_tensor(change: TensorChange) -> str:
    moved = ", from position {} to {}".format(*change.moved) if change.moved else ""
    return _describe_pair(change.before, change.after) + moved


def _describe_tensors(changes: list[TensorChange]) -> list[str]:
    """Many tensors that change their type alike, as in quantising, share a line."""

    def retyping(x: TensorChange) -> str:
        if not (x.before and x.after) or x.before.dtype == x.after.dtype:
            return ""
        old, new = (
            Counter(n for n in y.shape or () if type(n) is int) for y in (x.before, x.after)
        )
        return f"{x.before.dtype} -> {x.after.dtype}" if old == new else ""

    counts = Counter(filter(None, map(retyping, changes)))
    common = {types: n for types, n in counts.items() if n > MAX_RETYPED}
    lines = [f"~ {count(n, 'tensor')} {types}" for types, n in common.items()]
    return lines + [_describe_tensor(x) for x in changes if retyping(x) not in common]


def _describe_node(change: NodeChange) -> str:
    if change.before and change.after and change.before != change.after:
        return f"~ {change.before} -> {change.after} {quote(change.output)}"
    if change.changes:
        details = "; ".join(f"{x.name} {_arrow(x)}" for x in change.changes)
        return f"~ {change.before} {quote(change.output)}: {details}"
    return f"{'-' if change.before else '+'} {change.before or change.after} {quote(change.output)}"


def _describe_weight(change: WeightChange) -> str:
    text = _describe_pair(change.before, change.after)
    if not (change.before and change.after):
        return text
    if change.max_error is None or change.sqnr is None:
        return f"{text}: the values cannot be compared"
    if change.max_error == 0:
        return f"{text}: equal values"
    return f"{text}: largest change {change.max_error:.3g}, {change.sqnr:.1f} dB"


def _tally(diff: ModelDiff) -> str:
    def word(x: WeightChange) -> str:
        if x.before and x.after:
            return "changed" if x.max_error != 0 else "renamed or stored otherwise"
        return "removed" if x.before else "added"

    counts = {"equal": diff.equal_weights, **Counter(map(word, diff.weights))}
    return ", ".join(f"{n:,} {text}" for text, n in counts.items())
