// Gather and GatherND: y[batch][block][i] is the slice of x[batch][block] that indices[batch][i] addresses.

#include "indices.h"

KERNEL void gather(idx task, GLOBAL const ELEMENT *restrict x, GLOBAL const INDEX *restrict indices,
                   GLOBAL ELEMENT *restrict y, GLOBAL i64 *fault, Sizes sizes, idx parts, idx negative, idx blocks,
                   idx count, idx slice, idx rows, idx block_rows) {
    idx block = task * block_rows / count, i = task * block_rows % count;
    idx batch = block / blocks;

    for (idx row = task * block_rows; row < MIN((task + 1) * block_rows, rows); row++) {
        const idx place = slice_number(block, indices + (batch * count + i) * parts, sizes, parts, negative, fault);
        if (place < 0) return;
        for (idx at = 0; at < slice; at++) y[row * slice + at] = x[place * slice + at];
        if (++i == count) i = 0, batch = ++block / blocks;
    }
}
