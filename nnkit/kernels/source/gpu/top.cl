// The last step of TopK: a task fetches one result. `sorted` has the `count` best positions of each line.

#include "lines.h"

KERNEL void top(idx task, GLOBAL const ELEMENT *restrict x, GLOBAL const POSITION *restrict sorted,
                GLOBAL ELEMENT *restrict y, GLOBAL i64 *restrict positions, Strides strides, idx columns, idx count) {
    const idx line = task / columns / count * columns + task % columns;
    const idx at = sorted[line * count + task / columns % count];
    y[task] = x[line_start(strides, line, columns) + at * strides[1]], positions[task] = at;
}
