"""Place a directed graph's boxes in rows, with lanes for the edges that skip rows."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, pairwise
from statistics import fmean

BOX_WIDTH, LANE_WIDTH = 200, 24  # with their margins; page.js draws within these
MAX_LANE_CELLS = 100_000  # past this the longest edges are drawn straight, to bound the work
SWEEPS = 4

Edge = tuple[int, int]
Place = tuple[int, int]  # the centre's x, and the row


def arrange(count: int, edges: Sequence[Edge]) -> tuple[list[Place], dict[Edge, list[Place]]]:
    """Each box's place, and the places that each edge passes on its way."""
    row = _rows(count, edges)
    longest = _longest_lane([row[end] - row[start] for start, end in edges])
    above: list[list[int]] = [[] for _ in range(count)]
    below: list[list[int]] = [[] for _ in range(count)]
    lanes: dict[tuple[int, int], int] = {}  # by source and row: edges from one box share a lane
    routes: dict[Edge, list[int]] = {}
    for start, end in edges:
        span = row[end] - row[start]
        routes[start, end] = route = []
        for passed in range(row[start] + 1, row[end]) if span <= longest else ():
            if (start, passed) not in lanes:
                lanes[start, passed] = len(row)
                row.append(passed)
                above.append([])
                below.append([])
            route.append(lanes[start, passed])
        for a, b in pairwise([start, *route, end]) if 0 < span <= longest else ():
            if b not in below[a][-8:]:
                below[a].append(b)
                above[b].append(a)
    rows: list[list[int]] = [[] for _ in range(max(row, default=-1) + 1)]
    for item, number in enumerate(row):
        rows[number].append(item)
    x = [0.0] * len(row)
    for sweep in range(2 * SWEEPS + 1):
        neighbours = below if sweep % 2 else above
        for items in rows[:: -1 if sweep % 2 else 1]:
            wishes = {i: fmean([x[n] for n in neighbours[i]] or [x[i]]) for i in items}
            items.sort(key=wishes.__getitem__)
            widths = [BOX_WIDTH if item < count else LANE_WIDTH for item in items]
            for item, centre in zip(
                items, _spread([wishes[i] for i in items], widths), strict=True
            ):
                x[item] = centre
    places = [(round(centre), number) for centre, number in zip(x, row, strict=True)]
    return places[:count], {
        edge: [places[lane] for lane in route] for edge, route in routes.items()
    }


def _longest_lane(spans: Sequence[int]) -> int:
    ordered = sorted(span for span in spans if span > 1)
    fitting = bisect_right(list(accumulate(ordered)), MAX_LANE_CELLS)
    return max(ordered[fitting] - 1, 1) if fitting < len(ordered) else max(spans, default=1)


def _rows(count: int, edges: Sequence[Edge]) -> list[int]:
    """Each box below all that it reads, and a side branch as close to its use as it can be."""
    readers: list[list[int]] = [[] for _ in range(count)]
    waiting = [0] * count
    for start, end in edges:
        readers[start].append(end)
        waiting[end] += 1
    inputs, row, order, placed = waiting.copy(), [0] * count, [], [False] * count
    # The second round takes what the first could not reach, and so breaks any cycle.
    for root in [*(box for box in range(count) if not waiting[box]), *range(count)]:
        ready = [] if placed[root] else [root]
        placed[root] = True
        for box in ready:
            order.append(box)
            for reader in (reader for reader in readers[box] if not placed[reader]):
                row[reader], waiting[reader] = max(row[reader], row[box] + 1), waiting[reader] - 1
                if not waiting[reader]:
                    placed[reader] = True
                    ready.append(reader)
    for box in reversed(order):
        if len(readers[box]) >= max(inputs[box], 1):
            row[box] = max(row[box], min(row[reader] for reader in readers[box]) - 1)
    return row


def _spread(wishes: Sequence[float], widths: Sequence[int]) -> list[float]:
    """The centres nearest to `wishes` that keep the order and do not overlap."""
    offsets, edge = [], 0.0
    for width in widths:
        offsets.append(edge + width / 2)
        edge += width
    blocks: list[tuple[float, int]] = []  # runs that touch: the sum of their wishes, and their size
    for wish, offset in zip(wishes, offsets, strict=True):
        total, size = wish - offset, 1
        while blocks and blocks[-1][0] / blocks[-1][1] > total / size:
            earlier = blocks.pop()
            total, size = total + earlier[0], size + earlier[1]
        blocks.append((total, size))
    shifts = (total / size for total, size in blocks for _ in range(size))
    return [shift + offset for shift, offset in zip(shifts, offsets, strict=True)]
