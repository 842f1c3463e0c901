"""Give a launch the tile that tuning has found for its work, if there is one."""

from collections.abc import Sequence
from typing import TypeVar

from nnkit.graph.sizes.symint import is_dynamic
from nnkit.kernels.launch import DeviceTraits, TileChoice

T = TypeVar("T", bound=tuple[int, ...])


def shape_name(*sizes: int) -> str:
    return "x".join("?" if is_dynamic(size) else str(int(size)) for size in sizes)


def choose_tile(
    target: DeviceTraits, work: str, candidates: Sequence[T], default: T
) -> tuple[T, TileChoice]:
    """A tuned tile counts only if it is among the candidates, whatever the cache holds."""
    tile = next((x for x in candidates if x == target.tuned.get(work)), default)
    return tile, TileChoice(work, tile, candidates)
