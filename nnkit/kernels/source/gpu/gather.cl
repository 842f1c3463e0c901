// As cpu/gather.cl, with a work-item for each element of the result.

#include "gpu/indices.h"

KERNEL void gather(idx task, GLOBAL const ELEMENT *restrict x, GLOBAL const INDEX *restrict indices,
                   GLOBAL ELEMENT *restrict y, GLOBAL i64 *fault, Sizes sizes, idx parts, idx negative, idx blocks,
                   idx count, idx slice) {
    const idx row = task / slice, block = row / count, pick = block / blocks * count + row % count;
    const idx place = slice_number(block, indices + pick * parts, sizes, parts, negative, fault);
    if (place < 0) return;
    y[task] = x[place * slice + task % slice];
}
