"""Quantised operators that Vela leaves to the CPU, though an Ethos-U runs them in other forms.

TensorFlow Lite Micro runs them as they are, so they are no faults. The exporter's fallbacks write
the other forms, which give the same integers.
"""

from collections.abc import Callable

from nnkit.graph.model import Node

MAX_GATHERED = 8
RESIZE_FACTORS = (2, 4, 8)


def _is_quantized(node: Node) -> bool:
    y = node.outputs[0]
    return y.quant is not None and y.is_static


def _spreads_far(transposed: Node) -> bool:
    strides = transposed.attrs["stride_h"], transposed.attrs["stride_w"]
    if not _is_quantized(transposed) or strides in ((1, 1), (2, 2)):
        return False
    weights, x = transposed.operands[1:3]
    along = {(1, 2): 1, (2, 1): 2}.get(strides)  # the axis that must be one cell thick
    return along is None or not x.dims[along] == weights.dims[along] == 1


def enlarges_evenly(resize: Node) -> bool:
    """Whether a nearest-neighbour resize repeats each cell a whole number of times."""
    x, y = resize.operands[0], resize.outputs[0]
    if not (x.is_static and y.is_static and x.size) or resize.attrs["align_corners"]:
        return False
    return all(y.sizes[axis] % x.sizes[axis] == 0 for axis in (1, 2))


def _repeats_oddly(resize: Node) -> bool:
    if not (_is_quantized(resize) and enlarges_evenly(resize)):
        return False
    old, new = resize.operands[0].sizes[1:3], resize.outputs[0].sizes[1:3]
    rows, columns = (after // before for before, after in zip(old, new, strict=True))
    return old != (1, 1) and not (rows == columns and rows in RESIZE_FACTORS)


def averages_channels(mean: Node) -> bool:
    """Whether it is a mean over the channels alone, of an image with several rows and columns."""
    x, axes = mean.operands
    if not (_is_quantized(mean) and x.rank == 4 and axes.constant):
        return False
    return [axis % 4 for axis in axes.ints()] == [3] and 1 not in x.dims[1:]


def gathers_few(gather: Node) -> bool:
    """Whether it takes a short, constant list of cells, as a change from RGB to BGR does."""
    indices = gather.operands[1]
    if not (_is_quantized(gather) and indices.constant) or gather.attrs["batch_dims"]:
        return False
    return indices.rank < 2 and 0 < indices.size <= MAX_GATHERED


LEFT_TO_THE_CPU: dict[str, Callable[[Node], bool]] = {
    "DEPTH_TO_SPACE": _is_quantized,
    "GATHER": gathers_few,
    "MEAN": averages_channels,
    "RESIZE_NEAREST_NEIGHBOR": _repeats_oddly,
    "SPACE_TO_DEPTH": _is_quantized,
    "TRANSPOSE_CONV": _spreads_far,
}
