// As cpu/update_cache.cl, with `apart` work-items for each row. Neighbours take neighbouring elements.

#include "gpu/indices.h"

enum { CHECKED, CLAMPED, CIRCULAR, TRUNCATING };

#define EACH_OWN(at, first, end) for (idx at = (first) * width + task % apart; at < (end) * width; at += apart)

KERNEL void update_cache(idx task, GLOBAL const ELEMENT *x, GLOBAL const ELEMENT *restrict update,
                         GLOBAL const i64 *restrict starts, GLOBAL ELEMENT *y, GLOBAL i64 *fault, idx rows_per_start,
                         idx x_stride, idx y_stride, idx width, idx kept, idx count, idx length, idx cleared, idx mode,
                         idx apart) {
    const idx row = task / apart, last_start = mode == TRUNCATING ? MIN(kept, length - count) : length - count;
    const i64 given = starts[row / rows_per_start];
    if (mode != CIRCULAR && mode != CLAMPED && (given < 0 || given > last_start)) {
        report(fault, given, last_start + 1);
        return;
    }
    const idx start = mode == CIRCULAR ? (given % length + length) % length : MAX(MIN(given, last_start), 0);
    GLOBAL ELEMENT *out = y + row * y_stride;
    EACH_OWN(at, 0, count) out[(start * width + at) % (length * width)] = update[row * count * width + at];
    if (!IN_PLACE)
        EACH_OWN(at, 0, mode == TRUNCATING ? start : kept)
            if ((at / width - start + length) % length >= count) out[at] = x[row * x_stride + at];
    if (mode == TRUNCATING) EACH_OWN(at, start + count, cleared) out[at] = 0;
}
