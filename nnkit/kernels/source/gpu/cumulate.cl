// Running totals by COMBINE along the middle axis of x[row][length][column]. A task takes `piece` elements of a line,
// and leaves their total in totals[row][piece number][column].
//
// With `continues` it starts from its own entry of `before`, and otherwise from START. With `writes` it stores the
// running totals in y. With `exclusive`, those lag by one.

#include "lines.h"
#include "running_totals.h"

KERNEL void cumulate(idx task, GLOBAL const ELEMENT *x, GLOBAL const ELEMENT *before, GLOBAL ELEMENT *y,
                     GLOBAL ELEMENT *totals, Strides strides, Strides y_strides, idx length, idx columns, idx piece,
                     idx pieces, idx continues, idx writes, idx exclusive) {
    const idx line = task / columns / pieces * columns + task % columns, first = task / columns % pieces * piece;
    const idx in = line_start(strides, line, columns), out = line_start(y_strides, line, columns);
    ELEMENT total = continues ? before[task] : START;
    for (idx at = first; at < MIN(first + piece, length); at++) {
        const ELEMENT last = total;
        total = COMBINE(total, x[in + at * strides[1]]);
        if (writes) y[out + at * y_strides[1]] = exclusive ? last : total;
    }
    totals[task] = total;
}
