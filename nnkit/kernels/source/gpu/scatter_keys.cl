// The first step of Scatter: each update's key is one more than the number of its slice, or 0 for a bad index.

#include "gpu/indices.h"

KERNEL void scatter_keys(idx task, GLOBAL const INDEX *restrict indices, GLOBAL KEY *restrict keys,
                         GLOBAL POSITION *restrict positions, Sizes sizes, idx parts, idx negative, idx count) {
    keys[task] = 1 + slice_number(task / count, indices + task * parts, sizes, parts, negative, 0);
    positions[task] = task;
}
