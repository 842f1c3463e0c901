"""Which tensors of a typed graph are images, and where their channels lie.

Spatial operators say so of their own data. What they say spreads both ways, through the operators
that keep the order of the axes and through transposes. Sizes are never taken as evidence.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.ops.core.registry import Trait
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.core.traits import aligns_operands, has_trait
from nnkit.ops.tensor.shape import permutation, to_channels_first, to_channels_last
from nnkit.support.log import note
from nnkit.support.text import quote

FIRST, LAST = 1, 3  # the channel axis of an image


def _is_4d(x: Tensor) -> bool:
    return x.constant is None and x.shape is not None and x.rank == 4


def channel_axis(node: Node) -> int | None:
    """Where an operator on images takes the channels of its first operand to be."""
    if not node.operands or not _is_4d(x := node.operands[0]):
        return None
    if "channels_last" in node.attrs:
        return LAST if node.attrs["channels_last"] else FIRST
    if node.op == "Resize" and _is_4d(y := node.outputs[0]):
        axes = {axis % 4 for axis in node.attrs["axes"] or ()}
        if len(axes) != 2:
            axes = {axis for axis in range(1, 4) if x.dims[axis] != y.dims[axis]}
        return {(2, 3): FIRST, (1, 2): LAST}.get((min(axes), max(axes)) if axes else (0, 0))
    if has_trait(node, Trait.CHANNELS_FIRST):
        return FIRST
    return LAST if has_trait(node, Trait.CHANNELS_LAST) else None


def _related_tensors(node: Node) -> Iterator[tuple[Tensor, Tensor, Sequence[int]]]:
    """Pairs of tensors where axis i of the second is axis order[i] of the first."""
    if node.op == "If":
        for branch in node.subgraphs:
            outer, inner = [*node.operands[1:], *node.outputs], [*branch.inputs, *branch.outputs]
            yield from ((a, b, range(4)) for a, b in zip(outer, inner, strict=True))
    elif node.op == "Transpose":
        with suppress(Unknown):
            x, perm = node.operands[0], node.input(1)
            yield x, node.outputs[0], permutation(x.rank, perm)
    elif aligns_operands(node):
        yield from ((x, node.outputs[0], range(4)) for x in node.operands)
    elif has_trait(node, Trait.KEEPS_AXES) or channel_axis(node):
        yield from ((node.operands[0], y, range(4)) for y in node.outputs)


def channel_axes(graph: Graph) -> dict[Tensor, int]:
    """The channel axis of each image. The nearest spatial operator decides."""
    found = {node.operands[0]: axis for node in graph.walk() if (axis := channel_axis(node))}
    neighbours: dict[Tensor, list[tuple[Tensor, Sequence[int]]]] = {}
    for a, b, order in (pair for node in graph.walk() for pair in _related_tensors(node)):
        if _is_4d(a) and _is_4d(b):
            neighbours.setdefault(b, []).append((a, order))
            neighbours.setdefault(a, []).append((b, [order.index(axis) for axis in range(4)]))
    queue = list(found)
    for x in queue:
        for other, places in neighbours.get(x, ()):
            if other not in found:
                found[other] = places[found[x]]
                queue.append(other)
    return found


def with_image_layout(graph: Graph, last: bool) -> tuple[Graph, dict[str, tuple[int, ...]]]:
    """The graph with the images among its inputs and outputs in one layout.

    Also, by name, the order in which each that changed now has its former axes.
    """
    axes, t = channel_axes(graph), Tracer()
    order, back = to_channels_last(4), to_channels_first(4)
    order, back = (order, back) if last else (back, order)
    ends = dict.fromkeys(x for x in (*graph.inputs, *graph.outputs) if not x.variable)
    for x in ends:
        if _is_4d(x) and axes.get(x) not in (FIRST, LAST):
            note(f"{quote(x.name)} keeps its layout, as no operator shows where its channels are")
    new = {x: reordered(x, order) for x in ends if axes.get(x) == (FIRST if last else LAST)}
    before = [Node("Transpose", [new[x], t.ints(back)], [x]) for x in graph.inputs if x in new]
    after = [Node("Transpose", [y, t.ints(order)], [new[y]]) for y in new if y not in graph.inputs]
    changed = {x.name: tuple(order) for x in new}
    for x in new:
        x.name = ""
    inputs, outputs = ([new.get(x, x) for x in side] for side in (graph.inputs, graph.outputs))
    nodes = [*before, *graph.nodes, *after]
    return replace(graph, inputs=inputs, outputs=outputs, nodes=nodes), changed


def reordered(x: Tensor, order: Sequence[int]) -> Tensor:
    """A new tensor like `x` transposed."""
    quant = x.quant
    if quant and quant.per_channel:
        quant = replace(quant, axis=order.index(quant.axis))
    return Tensor(x.name, x.dtype, tuple(x.dims[axis] for axis in order), quant)
