"""How many work-items share each result of a parallel reduction. See `source/gpu/team.h`."""

from dataclasses import dataclass

from nnkit.graph.sizes.symint import typical
from nnkit.kernels.launch import DeviceTraits
from nnkit.support.arithmetic import ceil_div

ITEMS = 256  # in a work-group
MIN_TERMS = 4  # for a member to be worth its part in the combining

# Few sizes, since each is another kernel to build.
_ADJACENT_SIZES = (1, 8, 32, ITEMS)
_APART_SIZES = (1, 8, 32)
_COALESCED = 32  # adjacent members that read a whole line of the cache between them


@dataclass(frozen=True)
class Teams:
    """The work-items that share one result, and whether they are neighbours in their group."""

    size: int
    adjacent: bool

    @classmethod
    def choose(cls, target: DeviceTraits, cells: int, length: int, adjacent: bool) -> "Teams":
        """The smallest teams that fill the device, for `cells` sums of `length` terms."""
        sizes = _ADJACENT_SIZES if adjacent else _APART_SIZES
        least, cells, length = _COALESCED if adjacent else 1, typical(cells), typical(length)
        for size in sizes[:-1]:
            if size * MIN_TERMS >= length or (size >= least and size * cells >= target.workers):
                return cls(size, adjacent and size > 1)
        return cls(sizes[-1], adjacent)

    @property
    def defines(self) -> dict[str, object]:
        return {"LANES": 1, "TEAM_ITEMS": self.size, "ADJACENT": self.adjacent}

    def tasks(self, cells: int) -> int:
        return ceil_div(cells * self.size, ITEMS)
