"""Warnings for what runs but is probably a mistake: unused parts, NaN weights, reused symbols."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np

from nnkit.graph.dims import Dim, Symbolic
from nnkit.graph.dtypes import FLOAT32, Array, is_float
from nnkit.graph.model import Graph, Model, Node
from nnkit.graph.tensor import Tensor
from nnkit.ops import OPERATORS
from nnkit.support.errors import Error, Fault, Operand, RuleError
from nnkit.support.text import count, quote

CHUNK = 1 << 18  # elements looked at in one go

# These have a use for an infinity: as a bound, a mask's fill or a pool's padding.
_TAKE_INFINITY = {"Where", "circle.Select", "Pad", "Clip", "Max", "Min", "Range", "Opaque", "Equal"}
_TAKE_INFINITY |= {"NotEqual", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"}
_CONVERSIONS = ("Cast", "CastLike", "Requantize")


def unused_parts(model: Model) -> Iterator[Fault]:
    """Warn of inputs that nothing reads, and of operators whose results nothing reads."""
    entries = {model.graph, *(model.graphs[signature.graph] for signature in model.signatures)}
    for graph in model.all_graphs():
        read = {*graph.outputs, *(x for node in graph.nodes for x in node.reads())}
        for x in graph.inputs:
            if graph in entries and x not in read and x.constant is None:
                error = RuleError(
                    "unused-input", "is never used", hint="callers must still give it"
                )
                yield x.fault("input", error, "warning")
        yield from _dead_ends(graph, read)


def _dead_ends(graph: Graph, read: set[Tensor]) -> Iterator[Fault]:
    """One warning for each operator whose results nothing reads, not for all that leads to it."""
    for node in graph.nodes:
        is_unread = node.inputs and node.outputs and read.isdisjoint(node.outputs)
        if is_unread and not any(x.variable or x.kind == "RESOURCE" for x in node.operands):
            hint = "remove it, or make its result an output"
            error = RuleError("dead-operator", "computes what no output needs", hint=hint)
            yield node.fault(error, severity="warning")


def non_finite_weights(graph: Graph) -> Iterator[Fault]:
    """Warn of a core graph's constants that hold NaN, or an infinity that has no use there."""
    readers: dict[Tensor, list[Node]] = {}
    for node in graph.walk():
        for x in node.operands:
            readers.setdefault(x, []).append(node)
    for x in readers:
        is_weight = x.name and x.constant and x.kind == "tensor"
        if not (is_weight and x.dtype is not None and is_float(x.dtype)):
            continue
        with suppress(Error):  # a sparse tensor too large to unpack
            if summary := _describe_non_finite(x, readers):
                hint = "training may have diverged, or a conversion overflowed"
                yield x.fault("constant", RuleError("non-finite", summary, hint=hint), "warning")


def _is_finite(values: Array) -> bool:
    if values.dtype == np.float16:  # NumPy's own test is slow on these
        return bool((values.view(np.uint16) & 0x7FFF).max() < 0x7C00)
    return bool(np.isfinite(values).all())


def _describe_non_finite(x: Tensor, readers: Mapping[Tensor, Sequence[Node]]) -> str:
    """Say how many of a constant's values are NaN or wrongly infinite, or "" if none is."""
    flat = x.data.ravel("K")
    if all(_is_finite(flat[start : start + CHUNK]) for start in range(0, flat.size, CHUNK)):
        return ""
    with np.errstate(all="ignore"):
        values = flat if flat.itemsize >= 4 else flat.astype(FLOAT32)
    if nans := int(np.isnan(values).sum()):
        return f"holds NaN in {nans:,} of its {count(flat.size, 'value')}"
    is_mask = bool(((values == 0) | (values == -np.inf)).all())
    users = _users(x, readers)
    if all(node.op in _TAKE_INFINITY or (is_mask and _can_apply_mask(node)) for node in users):
        return ""
    return f"is infinite in {int(np.isinf(values).sum()):,} of its {count(flat.size, 'value')}"


def _can_apply_mask(node: Node) -> bool:
    """Whether the node can take a mask of 0 and -inf. A multiplication would make NaN of it."""
    return node.op not in ("Mul", "Div") and (
        OPERATORS[node.op].count_macs is None or "Attention" in node.op
    )


def _users(x: Tensor, readers: Mapping[Tensor, Sequence[Node]]) -> Iterator[Node]:
    """The nodes that compute with a tensor, after any that only move or convert it."""
    reached, seen = [x], {x}
    for tensor in reached:
        for node in readers.get(tensor, ()):
            passes_on = OPERATORS[node.op].kind == "moves" or node.op in _CONVERSIONS
            if node.op in _TAKE_INFINITY or not passes_on:
                yield node
            else:
                reached += [y for y in node.outputs if y not in seen]
                seen.update(node.outputs)


def overloaded_symbols(graph: Graph, types: Mapping[Tensor, Tensor]) -> Iterator[Fault]:
    """Warn of a name that the model gives to two sizes which cannot be, or are not, equal."""
    first: dict[str, tuple[Tensor, Dim] | None] = {}
    for tensor in dict.fromkeys([*graph.inputs, *graph.producers()]):
        if not tensor.shape:
            continue
        found = types.get(tensor, tensor)
        for declared, size in zip(tensor.shape, found.shape or (), strict=False):
            name = declared.name if isinstance(declared, Symbolic) else None
            if name is None or (isinstance(size, Symbolic) and size.anonymous):
                continue
            earlier = first.setdefault(name, (tensor, size))
            if earlier and _sizes_conflict(earlier[1], size):
                first[name] = None
                rows = [
                    Operand("computed", x.name, types.get(x, x).type_text)
                    for x in (earlier[0], tensor)
                ]
                message = f"the dimension {quote(name)} stands for both {earlier[1]} and {size}"
                hint = "give each size its own name: runtimes reuse memory between equal names"
                yield Fault("symbol-conflict", message, hint, "warning", None, tuple(rows))


def _sizes_conflict(a: Dim, b: Dim) -> bool:
    """Whether two sizes are different numbers, or different expressions in a shared symbol."""

    def symbols(dim: Dim) -> set[str]:
        return {name for term in dim.terms for name in term} if isinstance(dim, Symbolic) else set()

    return a != b and bool(symbols(a) & symbols(b) or not (symbols(a) | symbols(b)))
