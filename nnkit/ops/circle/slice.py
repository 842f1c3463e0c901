"""Circle's ways to cut a tensor up. Their axes and bounds are operands, with TensorFlow's rules."""

from nnkit.graph.dims import Dim, product, unknown
from nnkit.graph.sizes.symint import choose
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import (
    agree,
    at_least,
    axes_of,
    axis_of,
    has_length,
    has_rank,
    has_shape,
    whole_blocks,
)
from nnkit.ops.core.composite import axis_in, define_composite, exceeds, reshaped, vector
from nnkit.ops.core.registry import Trait
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.tensor.slice_gather_pad import FAR, index_error
from nnkit.support.errors import RuleError

Bounds = tuple[Dim, Dim, Dim]  # start, end and step, as Slice takes them

_END = FAR * FAR
_WHOLE: Bounds = (0, _END, 1)


def _sliced(t: Tracer, x: Tensor, bounds: list[Bounds]) -> Tensor:
    if not bounds:
        return x
    starts, ends, steps = map(vector, zip(*bounds, strict=True))
    return t.op("Slice", x, starts, ends, t.ints(range(len(bounds))), steps)


@define_composite(
    "circle.Slice", "T int! int! -> T", "moves", traits=Trait.DECOMPOSE_FOR_NCHW | Trait.KEEPS_AXES
)
def _sized_slice(t: Tracer, x: Tensor, begin: Tensor, size: Tensor) -> Tensor:
    """A size of -1 reaches to the end. The block must lie within the input."""
    has_shape(begin, "begin", (x.rank,))
    has_shape(size, "size", (x.rank,))
    at_least("starts", begin.values(), 0, "operand-value")
    at_least("sizes", size.values(), -1, "operand-value")
    bounds: list[Bounds] = []
    shape = []
    for axis, (dim, start, n) in enumerate(zip(x.dims, begin.values(), size.values(), strict=True)):
        if exceeds(start if n == -1 else start + n, dim):
            detail = f"axis {axis} has size {dim}, and the slice takes {n} from index {start}"
            raise RuleError("operand-value", "reaches past the end of its input", detail)
        bounds.append((start, _END if n == -1 else start + n, 1))
        shape.append(dim - start if n == -1 else n if isinstance(n, int) else unknown())
    return reshaped(t, _sliced(t, x, bounds), shape)


def _strided_bounds(dim: Dim, start: Dim | None, end: Dim | None, step: Dim) -> Bounds:
    """Python's slice. Unlike Slice, it is empty when it runs backwards from before the start."""
    if not isinstance(step, int):
        return unknown(), unknown(), step
    if step < 0 and start is not None and exceeds(-start, dim):
        return 0, 0, 1
    first, last = (0, _END) if step > 0 else (-1, -_END)
    return first if start is None else start, last if end is None else end, step


def _first_index(dim: Dim, start: Dim | None, step: Dim) -> Dim:
    if not (isinstance(dim, int) and isinstance(start, int | None) and isinstance(step, int)):
        return unknown()
    return range(dim)[start :: step or 1].start


def _one_index(dim: Dim, index: Dim) -> Bounds:
    if isinstance(dim, int) and isinstance(index, int) and not -dim <= index < dim:
        raise index_error(index, dim, negative=1)
    if isinstance(index, int):
        return index, choose(index == -1, _END, index + 1), 1
    return index, index + 1, 1


@define_composite(
    "circle.StridedSlice",
    "T int! int! int! -> T",
    "moves",
    traits=Trait.DECOMPOSE_FOR_NCHW | Trait.SELECTS | Trait.KEEPS_AXES,
)
def _strided_slice(
    t: Tracer,
    x: Tensor,
    begin: Tensor,
    end: Tensor,
    strides: Tensor,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    offset: bool = False,
) -> Tensor:
    """NumPy's indexing. Bit i of a mask speaks of entry i; with `offset`, ends are lengths."""
    has_rank(begin, "begin", 1, 1)
    starts, ends, steps = begin.values(), end.values(), strides.values()
    has_length("ends", ends, len(starts), "operand-value")
    has_length("strides", steps, len(starts), "operand-value")
    entries = range(len(starts))
    ellipses = sum(ellipsis_mask >> i & 1 for i in entries)
    named = sum(not (ellipsis_mask | new_axis_mask) >> i & 1 for i in entries)
    if ellipses > 1:
        raise RuleError("attribute", "has more than one bit set in its ellipsis_mask")
    if named > x.rank:
        detail = f"it has bounds for {named}, and the input has rank {x.rank}"
        raise RuleError("rank", "slices more axes than there are", detail)
    bounds: list[Bounds] = []
    sources: list[int | None] = []  # for each axis of the result, the input's axis
    for i, start, stop, step in zip(entries, starts, ends, steps, strict=True):
        axis = len(bounds)
        if ellipsis_mask >> i & 1:
            sources += range(axis, axis + x.rank - named)
            bounds += [_WHOLE] * (x.rank - named)
        elif new_axis_mask >> i & 1:
            sources.append(None)
        elif shrink_axis_mask >> i & 1:
            bounds.append(_one_index(x.dims[axis], 0 if begin_mask >> i & 1 else start))
        else:
            first = None if begin_mask >> i & 1 else start
            stop += _first_index(x.dims[axis], first, step) if offset else 0
            last = None if end_mask >> i & 1 else stop
            sources.append(axis)
            bounds.append(_strided_bounds(x.dims[axis], first, last, step))
    sources += range(len(bounds), x.rank)
    y = _sliced(t, x, bounds)
    return reshaped(t, y, [1 if axis is None else y.dims[axis] for axis in sources])


@define_composite(
    "circle.Split",
    "T int! int?! -> T*",
    "moves",
    traits=Trait.DECOMPOSE_FOR_NCHW | Trait.KEEPS_AXES,
)
def _split_along(
    t: Tracer, x: Tensor, axis: Tensor, sizes: Tensor | None = None, *, parts: int
) -> list[Tensor]:
    has_shape(sizes, "the sizes", (parts,))
    attrs = {"axis": axis_in(axis, x.rank), "num_outputs": parts, "even": 1}
    return t.emit("Split", [x, sizes], attrs, parts)


@define_composite("circle.Unpack", "T -> T*", "moves")
def _unstack(t: Tracer, x: Tensor, *, axis: int, parts: int) -> list[Tensor]:
    axis = axis_of(axis, x.rank)
    agree(x.dims[axis], parts, "the axis has size {}, and there are {} outputs")
    return [t.op("Squeeze", part, t.ints([axis])) for part in t.split(x, axis, parts)]


@define_composite("circle.Reverse", "T int! -> T", "moves", traits=Trait.KEEPS_AXES)
def _reverse(t: Tracer, x: Tensor, axes: Tensor) -> Tensor:
    which = axes_of(axes.ints(), x.rank)
    return reshaped(t, t.flip(x, *which), x.dims) if which else x


def _blocks(x: Tensor, block: Tensor, margins: Tensor, role: str) -> tuple[list[int], list[Dim]]:
    """The block's sizes, and what is added or cut before and after each of its axes."""
    has_rank(block, "the block shape", 1, 1)
    has_rank(x, "the input", block.size + 1)
    has_shape(margins, f"the {role}", (block.size, 2))
    at_least(role, margins.values(), 0, "operand-value")
    at_least("block sizes", block.ints(), 1, "operand-value")
    return block.ints(), margins.values()


@define_composite("circle.SpaceToBatch", "T int! int! T? -> T", "moves", traits=Trait.CHANNELS_LAST)
def _space_to_batch(
    t: Tracer, x: Tensor, block: Tensor, paddings: Tensor, value: Tensor | None = None
) -> Tensor:
    sizes, margins = _blocks(x, block, paddings, "paddings")
    n, batch, rest = len(sizes), x.dims[0], x.dims[len(sizes) + 1 :]
    pads = vector([*margins[::2], *margins[1::2]])
    padded = t.op("Pad", x, pads, value, t.ints(range(1, n + 1)))
    coarse = [whole_blocks(padded.dims[1 + i], sizes[i], "a padded axis") for i in range(n)]
    pairs = [size for pair in zip(coarse, sizes, strict=True) for size in pair]
    cells = reshaped(t, padded, [batch, *pairs, *rest])
    order = [*range(2, 2 * n + 1, 2), 0, *range(1, 2 * n, 2), *range(2 * n + 1, cells.rank)]
    return reshaped(t, t.transpose(cells, order), [batch * product(sizes), *coarse, *rest])


@define_composite("circle.BatchToSpace", "T int! int! -> T", "moves", traits=Trait.CHANNELS_LAST)
def _batch_to_space(t: Tracer, x: Tensor, block: Tensor, crops: Tensor) -> Tensor:
    sizes, margins = _blocks(x, block, crops, "crops")
    n, batch = len(sizes), whole_blocks(x.dims[0], product(sizes), "the batch size")
    cells = reshaped(t, x, [*sizes, batch, *x.dims[1:]])
    woven = [axis for i in range(n) for axis in (n + 1 + i, i)]
    y = t.transpose(cells, [n, *woven, *range(2 * n + 1, cells.rank)])
    fine = [x.dims[1 + i] * sizes[i] for i in range(n)]
    y = reshaped(t, y, [batch, *fine, *x.dims[n + 1 :]])
    cuts = vector([-margin for margin in (*margins[::2], *margins[1::2])])
    return t.op("Pad", y, cuts, None, t.ints(range(1, n + 1)))
