"""RoiAlign, and MaxPool with its indices. Both work channels-last, whatever the node's layout."""

import math
from functools import partial

from nnkit.compiler.schedule.cpu.argmax_topk_cumsum import has_c_arithmetic
from nnkit.compiler.schedule.cpu.reduce_softmax import identity_of
from nnkit.compiler.schedule.elementwise import as_defines
from nnkit.compiler.schedule.fused_expr import c_type, is_encoded
from nnkit.compiler.schedule.scheduler import Scheduler, schedule_rule
from nnkit.compiler.schedule.window import three_axes, window_table
from nnkit.graph.dtypes import FLOAT32, INT64
from nnkit.graph.model import Node
from nnkit.kernels.buffer import View, dense_strides
from nnkit.kernels.kernel import Kernel
from nnkit.ops.nn.grid_sample import MAX_BIN_SAMPLES, infinite_region_error, large_region_error
from nnkit.ops.nn.pool import pool_spans
from nnkit.ops.tensor.slice_gather_pad import index_error
from nnkit.support.arithmetic import ceil_div


def _can_align(node: Node) -> bool:
    x, _, images = node.operands
    return x.type == FLOAT32 and not is_encoded(images.type)


@schedule_rule("RoiAlign", when=_can_align)
def _roi_align(s: Scheduler, node: Node) -> View:
    (x, regions, images), attrs = map(s.view, node.operands), node.attrs
    batch, channels, height, width = x.shape
    bin_rows, bin_columns = attrs["output_height"], attrs["output_width"]
    y = View.allocate(FLOAT32, (regions.shape[0], bin_rows, bin_columns, channels))
    bins = regions.shape[0] * bin_rows * bin_columns
    block = s.target.block(bins, 100 + 4 * channels)
    arguments = {
        "x": s.dense(x.moved(1, -1)),
        "regions": s.dense(regions),
        "images": s.dense(images),
        "y": y,
        "bad_image": s.add_check(partial(index_error, negative=0)),
        "not_finite": s.add_check(lambda *_: infinite_region_error()),
        "too_large": s.add_check(lambda *_: large_region_error()),
        "batch": [batch],
        "height": height,
        "width": width,
        "channels": channels,
        "bin_rows": bin_rows,
        "bin_columns": bin_columns,
        "scale": attrs["spatial_scale"],
        "aligned": int(attrs["coordinate_transformation_mode"] == "half_pixel"),
        "sampling_ratio": attrs["sampling_ratio"],
        "max_samples": MAX_BIN_SAMPLES,
        "bins": bins,
        "block_bins": block,
    }
    defines = as_defines(
        LANES=s.target.lanes, INDEX=c_type(images.dtype), LARGEST=attrs["mode"] == "max"
    )
    s.launch(Kernel("roi_align", defines), ceil_div(bins, block), arguments)
    return y.moved(-1, 1)


def _can_pool(node: Node) -> bool:
    return has_c_arithmetic(node) and node.operands[0].rank <= 5


@schedule_rule("MaxPoolWithIndices", when=_can_pool)
def _max_pool_with_indices(s: Scheduler, node: Node) -> list[View]:
    data, channel_axis = node.operands[0], -1 if node.attrs["channels_last"] else 1
    x, window = s.dense(s.view(data).moved(channel_axis, -1)), pool_spans(data, node.attrs)
    shape = (x.shape[0], *(span.output for span in window), x.shape[-1])
    y, positions = View.allocate(x.dtype, shape), View.allocate(INT64, shape)
    spatial = [span.size for span in three_axes(window)]
    steps = (
        dense_strides(spatial[::-1])[::-1]
        if node.attrs["storage_order"]
        else dense_strides(spatial)
    )
    pixels = math.prod(shape[:-1])
    block = s.target.block(pixels, math.prod(node.attrs["kernel_shape"]) * (10 + shape[-1]))
    views = {"x": x, "y": y, "positions": positions}
    tables = {"window": window_table(window), "steps": list(steps)}
    sizes = {"channels": shape[-1], "pixels": pixels, "block_pixels": block}
    defines = as_defines(LANES=1, ELEMENT=c_type(x.dtype), LOWEST=identity_of("ReduceMax", x.dtype))
    s.launch(
        Kernel("max_pool_indices", defines), ceil_div(pixels, block), {**views, **tables, **sizes}
    )
    return [y.moved(-1, channel_axis), positions.moved(-1, channel_axis)]
