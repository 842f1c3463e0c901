"""Pick sizes for a model's dynamic dimensions, where the user has chosen none."""

from collections.abc import Iterator, Mapping

from nnkit.graph.dims import Dim, Shape
from nnkit.graph.model import Graph
from nnkit.graph.tensor import Tensor
from nnkit.passes.shape_inference import Inference, infer_shapes

# Tried in turn for each dynamic dimension but the batch, which is 1.
_CANDIDATES = (64, 224, 1, 8, 512, 576)


def working_sizes(graph: Graph, known: Mapping[Tensor, Shape], lenient: bool = False) -> Inference:
    """Infer shapes at the first candidate sizes that the graph accepts, or else at the first.

    `known` has the input shapes that are already chosen, in part or in full.
    """
    shapes = {x: shape for x in graph.inputs if (shape := known.get(x, x.shape)) is not None}
    batch: dict[Dim, Dim] = dict.fromkeys(batch_dimensions(shapes), 1)
    candidates = (sized for size in _CANDIDATES for sized in with_sizes(shapes, batch, size))
    others = (infer_shapes(graph, sized, lenient) for sized in candidates)
    first = next(others)
    is_dynamic = any(not isinstance(dim, int) for shape in shapes.values() for dim in shape)
    if not (first.faults and is_dynamic):
        return first
    return next((inference for inference in others if not inference.faults), first)


def batch_dimensions(shapes: Mapping[Tensor, Shape]) -> set[Dim]:
    """The dimensions that count samples."""
    # An unnamed size inside a tensor with a fixed first axis is a recurrent state's batch.
    stacked = (s for s in shapes.values() if len(s) == 3 and isinstance(s[0], int) and s[0] > 1)
    return {shape[0] for shape in shapes.values() if shape} | {shape[1] for shape in stacked}


def with_sizes(
    shapes: Mapping[Tensor, Shape], sizes: Mapping[Dim, Dim], others: int = 1
) -> Iterator[dict[Tensor, Shape]]:
    """Candidates for the shapes with `sizes` for their dynamic dimensions, or else `others`."""
    plain = {
        x: tuple(dim if isinstance(dim, int) else sizes.get(dim, others) for dim in shape)
        for x, shape in shapes.items()
    }
    if masks := _masks_over_cache(shapes, plain):
        yield plain | masks
    yield plain


def fill_shared_sizes(known: Mapping[Tensor, Shape]) -> dict[Tensor, Shape]:
    """The shapes, with a symbol that one input settles filled into the others."""
    sizes = {
        dim: size
        for x, shape in known.items()
        for dim, size in zip(x.shape or (), shape, strict=False)
        if isinstance(size, int)
    }
    return {
        x: tuple(d if isinstance(d, int) else sizes.get(d, d) for d in s) for x, s in known.items()
    }


def is_mask(x: Tensor) -> bool:
    return "mask" in x.name.lower()


def is_cache(x: Tensor) -> bool:
    """Whether an input is declared as [..., heads, past steps, head size]."""
    fixed = [isinstance(dim, int) for dim in x.shape or ()]
    return len(fixed) >= 4 and fixed[-3:] == [True, False, True] and not is_mask(x)


def _masks_over_cache(
    shapes: Mapping[Tensor, Shape], sized: Mapping[Tensor, Shape]
) -> dict[Tensor, Shape]:
    """Shapes for a decoder's masks that cover its cached steps and its new ones.

    A mask whose length is fixed, or shared with another input, is left out.
    """
    past = [shape[-2] for x, shape in sized.items() if is_cache(x)]
    new = [s[1] for x, s in sized.items() if len(s) in (2, 3) and not is_mask(x)]
    if not (past and new):
        return {}
    taken = {dim for x, shape in shapes.items() if not is_mask(x) for dim in shape}
    return {
        x: (*sized[x][:-1], past[0] + new[0])
        for x, shape in shapes.items()
        if len(shape) > 1 and not isinstance(shape[-1], int) and shape[-1] not in taken
    }
