// CumSum and its like: running totals along each line, by COMBINE.
// With `exclusive`, they lag by one and begin with START.

#include "lines.h"
#include "running_totals.h"

KERNEL void cumulate(idx task, GLOBAL const ELEMENT *restrict x, GLOBAL ELEMENT *restrict y, Strides strides, idx lines,
                     idx length, idx columns, idx exclusive, idx reverse, idx block_lines) {
    const idx stride = strides[1];
    for (idx line = task * block_lines; line < MIN((task + 1) * block_lines, lines); line++) {
        GLOBAL const ELEMENT *in = x + line_start(strides, line, columns);
        GLOBAL ELEMENT *out = y + result_start(line, length, columns);
        ELEMENT total = START;
        for (idx done = 0; done < length; done++) {
            const idx at = reverse ? length - 1 - done : done;
            const ELEMENT before = total;
            total = COMBINE(total, in[at * stride]);
            out[at * columns] = exclusive ? before : total;
        }
    }
}
