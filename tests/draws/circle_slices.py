"""Circle's STRIDED_SLICE, with every kind of index."""

import numpy as np
from helpers.case import const
from helpers.models.circle_nets import circle_op


def draw_strided_slice(d):
    """The expected value is NumPy's: LiteRT mishandles some mixtures of the masks."""
    x = d.data(*d.ints(d.int(1, 4), 1, 5))
    entries = [
        d.int(-size, size - 1)
        if d.int(0, 3) == 0
        else slice(*(d.one(None, d.int(-7, 7), d.int(-3, 3)) for _ in "ab"), d.one(1, 1, 2, -1, -2))
        for size in x.shape
    ]
    start = d.int(0, x.ndim - 1)
    entries[start : d.int(start, x.ndim)] = [...]
    if entries[-1] is ... and len(entries) > 1 and d.flip():
        entries.pop()
    for _ in range(d.int(0, 2)):
        entries.insert(d.int(0, len(entries)), None)

    def mask(applies):
        return sum(1 << i for i, entry in enumerate(entries) if applies(entry))

    bounds = [
        (e.start or 0, e.stop or 0, e.step) if type(e) is slice else (e, e + 1, 1)
        for e in (0 if entry in (None, ...) else entry for entry in entries)
    ]
    case = circle_op(
        "STRIDED_SLICE",
        x,
        *(const(column, "int32") for column in zip(*bounds, strict=True)),
        options="StridedSliceOptions",
        beginMask=mask(lambda e: type(e) is slice and e.start is None),
        endMask=mask(lambda e: type(e) is slice and e.stop is None),
        ellipsisMask=mask(lambda e: e is ...),
        newAxisMask=mask(lambda e: e is None),
        shrinkAxisMask=mask(lambda e: type(e) is int),
    )
    return case.gives(np.asarray(x[tuple(entries)]))
