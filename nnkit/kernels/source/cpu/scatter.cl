// Combines updates[batch][i] into the slice of y[batch] that indices[batch][i] addresses.
//
// A cell is `width` columns of one batch's slices. It takes its updates in order, so equal indices
// neither race nor change the result from run to run.

#include "combine.h"
#include "indices.h"

KERNEL void scatter(idx task, GLOBAL const ELEMENT *restrict updates, GLOBAL const INDEX *restrict indices,
                    GLOBAL ELEMENT *restrict y, GLOBAL i64 *fault, Sizes sizes, idx parts, idx negative, idx count,
                    idx slice, idx width, idx cells, idx block_cells) {
    const idx across = (slice + width - 1) / width;
    for (idx cell = task * block_cells; cell < MIN((task + 1) * block_cells, cells); cell++) {
        const idx batch = cell / across, first = cell % across * width, end = MIN(first + width, slice);
        for (idx row = batch * count; row < (batch + 1) * count; row++) {
            const idx place = slice_number(batch, indices + row * parts, sizes, parts, negative, fault);
            if (place < 0) return;
            GLOBAL ELEMENT *out = y + place * slice;
            for (idx at = first; at < end; at++) out[at] = COMBINE(out[at], updates[row * slice + at]);
        }
    }
}
