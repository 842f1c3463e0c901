"""Warnings: what runs, but may bite."""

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

# An infinity is at home in these: as a bound, a mask's fill or a pool's padding.
_TAKE_INFINITY = {"Where", "circle.Select", "Pad", "Clip", "Max", "Min", "Range", "Opaque", "Equal"}
_TAKE_INFINITY |= {"NotEqual", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"}


def unused_parts(model: Model) -> Iterator[Fault]:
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
        has_effects = not node.outputs or any(
            x.variable or x.kind == "RESOURCE" for x in node.operands
        )
        if node.inputs and not has_effects and read.isdisjoint(node.outputs):
            hint = "remove it, or make its result an output"
            error = RuleError("dead-operator", "computes what no output needs", hint=hint)
            yield node.fault(error, severity="warning")


def non_finite_weights(lowered: Graph) -> Iterator[Fault]:
    readers: dict[Tensor, list[Node]] = {}
    for node in lowered.walk():
        for x in node.operands:
            readers.setdefault(x, []).append(node)
    for x in readers:
        if (
            x.name
            and x.constant
            and x.kind == "tensor"
            and x.dtype is not None
            and is_float(x.dtype)
        ):
            with suppress(Error):  # a sparse tensor too large to unpack
                if summary := _what_is_odd(x, readers):
                    hint = "training may have diverged, or a conversion overflowed"
                    yield x.fault(
                        "constant", RuleError("non-finite", summary, hint=hint), "warning"
                    )


def _is_finite(values: Array) -> bool:
    if values.dtype == np.float16:  # NumPy's own test is slow on these
        return bool((values.view(np.uint16) & 0x7FFF).max() < 0x7C00)
    return bool(np.isfinite(values).all())


def _what_is_odd(x: Tensor, readers: Mapping[Tensor, Sequence[Node]]) -> str:
    flat = x.data.ravel("K")
    if all(_is_finite(flat[start : start + CHUNK]) for start in range(0, flat.size, CHUNK)):
        return ""
    with np.errstate(all="ignore"):
        values = flat if flat.itemsize >= 4 else flat.astype(FLOAT32)
    if nans := int(np.isnan(values).sum()):
        return f"holds NaN in {nans:,} of its {count(flat.size, 'value')}"
    is_mask = bool(((values == 0) | (values == -np.inf)).all())
    if all(node.op in _TAKE_INFINITY or (is_mask and _masks(node)) for node in _users(x, readers)):
        return ""
    return f"is infinite in {int(np.isinf(values).sum()):,} of its {count(flat.size, 'value')}"


def _masks(node: Node) -> bool:
    return node.op not in ("Mul", "Div") and (
        OPERATORS[node.op].count_macs is None or "Attention" in node.op
    )


def _users(x: Tensor, readers: Mapping[Tensor, Sequence[Node]]) -> Iterator[Node]:
    """The nodes that compute with a tensor, after any that only move or convert it."""
    reached, seen = [x], {x}
    for tensor in reached:
        for node in readers.get(tensor, ()):
            passes_on = OPERATORS[node.op].kind == "moves" or node.op in (
                "Cast",
                "CastLike",
                "Requantize",
            )
            if node.op in _TAKE_INFINITY or not passes_on:
                yield node
            else:
                reached += [y for y in node.outputs if y not in seen]
                seen.update(node.outputs)


def overloaded_symbols(graph: Graph, types: Mapping[Tensor, Tensor]) -> Iterator[Fault]:
    """A name that the model gives to two sizes which cannot be, or are not, equal."""
    first: dict[str, tuple[Tensor, Dim] | None] = {}
    for tensor in dict.fromkeys([*graph.inputs, *graph.producers()]):
        found = types.get(tensor, tensor)
        for declared, size in zip(tensor.shape or (), found.shape or (), strict=False):
            name = declared.name if isinstance(declared, Symbolic) else None
            if name is None or (isinstance(size, Symbolic) and size.anonymous):
                continue
            earlier = first.setdefault(name, (tensor, size))
            if earlier and _conflict(earlier[1], size):
                first[name] = None
                rows = [
                    Operand("computed", x.name, types.get(x, x).type_text)
                    for x in (earlier[0], tensor)
                ]
                message = f"the dimension {quote(name)} stands for both {earlier[1]} and {size}"
                hint = "give each size its own name: runtimes reuse memory between equal names"
                yield Fault("symbol-conflict", message, hint, "warning", None, tuple(rows))


def _conflict(a: Dim, b: Dim) -> bool:
    def symbols(dim: Dim) -> set[str]:
        return {name for term in dim.terms for name in term} if isinstance(dim, Symbolic) else set()

    return a != b and bool(symbols(a) & symbols(b) or not (symbols(a) | symbols(b)))
