// The last step of Scatter, for the sorted updates from `first` up to `end`. A task is one column of one update.
//
// Updates to one slice are now neighbours, and in their given order. With REPLACES, only the last is written.
// Otherwise the first one's task combines them all in turn, so that floats round as they do on a CPU.

#include "combine.h"
#include "gpu/indices.h"

KERNEL void scatter(idx task, GLOBAL const ELEMENT *restrict updates, GLOBAL const INDEX *restrict indices,
                    GLOBAL const KEY *restrict keys, GLOBAL const POSITION *restrict positions,
                    GLOBAL ELEMENT *restrict y, GLOBAL i64 *fault, Sizes sizes, idx parts, idx negative, idx slice,
                    idx first, idx end) {
    const idx row = first + task / slice, column = task % slice;
    const KEY key = keys[row];
    if (key == 0) {  // the earliest bad index has been sorted to the front
        if (row == 0 && column == 0) slice_number(0, indices + positions[0] * parts, sizes, parts, negative, fault);
        return;
    }
    if (REPLACES ? row + 1 < end && keys[row + 1] == key : row > first && keys[row - 1] == key) return;
    GLOBAL ELEMENT *out = y + (idx)(key - 1) * slice + column;
    ELEMENT value = *out;
    for (idx at = row; at < end && keys[at] == key; at++)
        value = COMBINE(value, updates[positions[at] * slice + column]);
    *out = value;
}
