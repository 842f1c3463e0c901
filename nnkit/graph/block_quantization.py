"""Quantisation with a scale for each block of a tensor."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from nnkit.graph.dtypes import Quantization
from nnkit.graph.tensor import Tensor
from nnkit.support.text import listing

BLOCK_QUANTIZED = "block-quantised tensor"
GGML_BLOCK = 32  # the weights that share a scale in GGML's Q4_0 and Q8_0


def block_counts(sizes: Sequence[int], block_shape: Sequence[int]) -> tuple[int, ...]:
    """How many blocks lie along each axis. The last of them may be short."""
    return tuple((size + step - 1) // step for size, step in zip(sizes, block_shape, strict=True))


@dataclass(frozen=True, kw_only=True)
class BlockQuantization(Quantization):
    """real = scale * (stored - zero_point), with both taken from constants, by block.

    There are too many to list, so `scale` and `zero_point` are empty. Only a file's own tensors
    have this: a core operator takes the two constants as operands.
    """

    scale: tuple[float, ...] = ()
    zero_point: tuple[int, ...] = ()
    block_shape: tuple[int, ...]
    scales: Tensor
    zero_points: Tensor | None  # they may be fractions
    by_size: bool  # the file gives a block_size, which is the older form, and no block_shape

    def __str__(self) -> str:
        given = "scales" if self.zero_points is None else "scales and zero points"
        return f"{self.scales.type.name} {given} for blocks of {listing(self.block_shape)}"

    def as_json(self) -> dict[str, Any]:
        return {
            **super().as_json(),
            "block_shape": self.block_shape,
            "scales_tensor": self.scales.name,
            "zero_points_tensor": self.zero_points and self.zero_points.name,
        }
