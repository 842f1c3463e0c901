"""Operators that trade an image's size for its channels, in square blocks."""

from typing import Any

from nnkit.graph.dims import Dim, Shape
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import at_least, has_rank, one_of, whole_blocks
from nnkit.ops.core.registry import Trait, define
from nnkit.ops.core.tracer import Tracer
from nnkit.ops.tensor.shape import channels_of, image


def _blocks(x: Tensor, blocksize: int, mode: str, channels_last: int) -> tuple[Dim, Dim, Shape]:
    has_rank(x, "the input", 4, 4)
    at_least("blocksize", [blocksize], 1)
    one_of("mode", mode, ("DCR", "CRD"))
    return channels_of(x, channels_last)


@define("DepthToSpace", "T -> T", "moves", traits=Trait.SELECTS)
def depth_to_space(
    x: Tensor, *, blocksize: int, mode: str = "DCR", channels_last: int = 0
) -> Shape:
    batch, channels, spatial = _blocks(x, blocksize, mode, channels_last)
    depth = whole_blocks(channels, blocksize**2, "the channel count")
    return image(batch, depth, tuple(size * blocksize for size in spatial), channels_last)


@define("SpaceToDepth", "T -> T", "moves", traits=Trait.SELECTS)
def space_to_depth(
    x: Tensor, *, blocksize: int, mode: str = "DCR", channels_last: int = 0
) -> Shape:
    batch, channels, spatial = _blocks(x, blocksize, mode, channels_last)
    coarse = tuple(whole_blocks(size, blocksize, "the spatial size") for size in spatial)
    return image(batch, channels * blocksize**2, coarse, channels_last)


def _move_blocks(t: Tracer, x: Tensor, to_space: bool, attrs: dict[str, Any]) -> Tensor:
    """Both directions, by naming the six axes: n, c, h, w, and y and x within a block."""
    last, depth = attrs["channels_last"], "yxc" if attrs["mode"] == "DCR" else "cyx"
    deep, wide = (f"nhw{depth}", "nhywxc") if last else (f"n{depth}hw", "nchywx")
    result: Any = (depth_to_space if to_space else space_to_depth).rule(x, **attrs)
    deep_shape, wide_shape = (x.sizes, result) if to_space else (result, x.sizes)
    size = dict(
        zip("nhw", deep_shape[:3] if last else deep_shape[:1] + deep_shape[2:], strict=True)
    )
    size |= {"c": wide_shape[3 if last else 1], "y": attrs["blocksize"], "x": attrs["blocksize"]}
    old, new = (deep, wide) if to_space else (wide, deep)
    cells = t.reshape(x, [size[axis] for axis in old])
    return t.reshape(t.transpose(cells, [old.index(axis) for axis in new]), result)


depth_to_space.decomposition(lambda t, x, **attrs: _move_blocks(t, x, True, attrs))
space_to_depth.decomposition(lambda t, x, **attrs: _move_blocks(t, x, False, attrs))
