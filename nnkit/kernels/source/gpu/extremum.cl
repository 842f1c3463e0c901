// ArgMax, or ArgMin if LARGEST is 0, along each line. A NaN wins in both.
// Of equal values the first counts, or with `last`, the last.
//
// Each part of a line gives a position and its value. A launch that `joins` the parts has those as `found` and x.

typedef struct {
    idx position;  // or -1 for a member that has seen nothing
    ELEMENT value;
} Partial;

#include "gpu/line.h"

INLINE int beats(ELEMENT a, ELEMENT b) { return (LARGEST ? a > b : a < b) || (a != a && b == b); }

INLINE int wins(Partial a, Partial b, idx last) {
    if (a.position < 0 || b.position < 0) return b.position < 0;
    return beats(a.value, b.value) || (!beats(b.value, a.value) && (a.position > b.position) == (last != 0));
}

#define BETTER(a, b) (wins(a, b, last) ? (a) : (b))

KERNEL void extremum(idx task, LOCAL Shared *shared, GLOBAL const ELEMENT *restrict x, GLOBAL const i64 *found,
                     GLOBAL i64 *y, GLOBAL ELEMENT *restrict values, Strides strides, idx cells, idx length,
                     idx columns, idx parts, idx piece, idx last, idx joins) {
    EACH_TURN(turn) {
        const Cell cell = own_cell(task, turn, cells);
        const Line line = line_of(cell, strides, length, columns, parts, piece);
        Partial best = {-1, 0};
        EACH_POSITION(at, line) {
            const Partial next = {joins ? (idx)found[line.start + at * line.stride] : line.first + at, ELEMENT_AT(at)};
            best = BETTER(next, best);
        }
        ACROSS_TEAM(best, BETTER)
        if (cell.valid && MEMBER == 0) y[cell.number] = best.position, values[cell.number] = best.value;
    }
}
