"""How work is shared among the work-items of a team (`source/gpu/team.h`), and among launches."""

from dataclasses import dataclass

from nnkit.graph.sizes.symint import smaller, typical
from nnkit.kernels.launch import DeviceTraits
from nnkit.support.arithmetic import ceil_div

ITEMS = 256  # in a work-group
MIN_TERMS = 4  # for a member to be worth its part in the combining

# A display's watchdog ends a launch that takes about two seconds. So many steps of one work-item
# stay well within that, even if each waits for memory.
MAX_SERIAL = 1 << 17
MAX_PRODUCTS = 1 << 19  # likewise, the multiplications for each of a device's `workers`
MAX_LAUNCHES = 1024  # for one operator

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


def serial_spans(steps: int, work_per_step: int = 1) -> list[tuple[int, int]]:
    """Cut steps that must go in order into a span for each launch, as its first and its end."""
    return _spans(steps, work_per_step, MAX_SERIAL)


def task_spans(target: DeviceTraits, tasks: int, products_per_task: int) -> list[tuple[int, int]]:
    """Like `serial_spans`, for independent tasks that together may keep a device too long."""
    return _spans(tasks, products_per_task, target.workers * MAX_PRODUCTS)


def _spans(count: int, work_each: int, most_work: int) -> list[tuple[int, int]]:
    """Their number is a power of four, so that one plan serves many sizes. Some may be empty."""
    launches = 1
    while launches < MAX_LAUNCHES and count * work_each > launches * most_work:
        launches *= 4
    if launches == 1:
        return [(0, count)]
    each = ceil_div(count, launches)
    return [(smaller(n * each, count), smaller((n + 1) * each, count)) for n in range(launches)]
