// TopK: the `count` greatest values of each line in order, or with LARGEST 0 the least, and their positions.
// A NaN is the greatest value, and of equal values the earlier comes first.
//
// The best positions so far are a heap in the result itself, with the worst of them at its root.

#include "lines.h"

INLINE int above(ELEMENT a, ELEMENT b) { return a > b || (a != a && b == b); }

INLINE int is_worse(GLOBAL const ELEMENT *in, idx stride, idx i, idx j) {
    const ELEMENT a = in[(LARGEST ? i : j) * stride], b = in[(LARGEST ? j : i) * stride];
    return above(b, a) || (i > j && !above(a, b));
}

// Puts `position` into the heap at `hole`, or as far below that as it belongs.
INLINE void sift(GLOBAL const ELEMENT *in, idx stride, GLOBAL i64 *heap, idx apart, idx size, idx hole, idx position) {
    for (idx child = 2 * hole + 1; child < size; hole = child, child = 2 * hole + 1) {
        if (child + 1 < size && is_worse(in, stride, heap[(child + 1) * apart], heap[child * apart])) child++;
        if (!is_worse(in, stride, heap[child * apart], position)) break;
        heap[hole * apart] = heap[child * apart];
    }
    heap[hole * apart] = position;
}

KERNEL void top(idx task, GLOBAL const ELEMENT *restrict x, GLOBAL ELEMENT *restrict y, GLOBAL i64 *restrict positions,
                Strides strides, idx lines, idx length, idx columns, idx count, idx block_lines) {
    const idx stride = strides[1];
    for (idx line = task * block_lines; line < MIN((task + 1) * block_lines, lines); line++) {
        GLOBAL const ELEMENT *in = x + line_start(strides, line, columns);
        const idx start = result_start(line, count, columns);
        GLOBAL i64 *heap = positions + start;

        for (idx at = count - 1; at >= 0; at--) sift(in, stride, heap, columns, count, at, at);
        for (idx at = count; at < length; at++)
            if (is_worse(in, stride, *heap, at)) sift(in, stride, heap, columns, count, 0, at);
        for (idx size = count - 1; size >= 0; size--) {
            const idx worst = *heap;
            sift(in, stride, heap, columns, size, 0, heap[size * columns]);
            heap[size * columns] = worst;
            y[start + size * columns] = in[worst * stride];
        }
    }
}
