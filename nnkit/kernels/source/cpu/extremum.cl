// ArgMax, or ArgMin if LARGEST is 0, along each line. A NaN wins in both.
// Of equal values the first counts, or with `last`, the last.

#include "lines.h"

KERNEL void extremum(idx task, GLOBAL const ELEMENT *restrict x, GLOBAL i64 *restrict y, Strides strides, idx lines,
                     idx length, idx columns, idx last, idx block_lines) {
    const idx stride = last ? -strides[1] : strides[1];
    for (idx line = task * block_lines; line < MIN((task + 1) * block_lines, lines); line++) {
        GLOBAL const ELEMENT *in = x + line_start(strides, line, columns) + (last ? (length - 1) * strides[1] : 0);
        ELEMENT best = *in;
        idx found = 0;
        for (idx at = 1; at < length && best == best; at++) {
            const ELEMENT value = in[at * stride];
            if (!(LARGEST ? value <= best : value >= best)) best = value, found = at;
        }
        y[line] = last ? length - 1 - found : found;
    }
}
