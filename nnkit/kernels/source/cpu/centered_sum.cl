// Sums x[row][length][column] - zero over the middle axis, in int32, which wraps. x holds narrow integers.
// ALONG_ROWS says that there is one column, so that the vectors lie along the summed axis.

#include "fused_expr.h"

// The sum of `count` vectors that lie `step` elements apart.
INLINE vint sum_of_vectors(GLOBAL const ELEMENT *from, idx count, idx step) {
    vint even = ZERO_LANES, odd = ZERO_LANES;
    for (; count > 1; count -= 2, from += 2 * step) {
        even += LOAD_LANES(ELEMENT, from);
        odd += LOAD_LANES(ELEMENT, from + step);
    }
    if (count) even += LOAD_LANES(ELEMENT, from);
    return even + odd;
}

INLINE u32 sum_of_line(GLOBAL const ELEMENT *from, idx length) {
    const union {
        vint vector;
        u32 lane[LANES];
    } sums = {sum_of_vectors(from, length / LANES, LANES)};
    u32 total = 0;
    UNROLLED for (int i = 0; i < LANES; i++) total += sums.lane[i];
    for (idx at = length / LANES * LANES; at < length; at++) total += from[at];
    return total;
}

KERNEL void centered_sum(idx task, GLOBAL const ELEMENT *restrict x, GLOBAL const i32 *restrict zero,
                         GLOBAL RESULT *restrict y, Layout layout, idx rows, idx length, idx columns,
                         idx block_cells AND_OPERANDS) {
    SEEK_OPERANDS(layout, 0)
    const Strided out = locate(layout, OWN(0), 0);
    const idx vectors = (columns + LANES - 1) / LANES;
    const vint zeros = splat_integer((u32)*zero * (u32)length);

    for (idx cell = task * block_cells; cell < MIN((task + 1) * block_cells, rows * vectors); cell++) {
        const idx row = ALONG_ROWS ? cell : cell / vectors, column = ALONG_ROWS ? 0 : cell % vectors * LANES;
        GLOBAL const ELEMENT *first = x + row * length * columns + column;
        const vint sums =
            ALONG_ROWS ? splat_integer(sum_of_line(first, length)) : sum_of_vectors(first, length, columns);
        GLOBAL RESULT *to = y + out.start + row * out.row + column;
        STORE_LANES(RESULT, to, FUSED_EXPR(sums - zeros, row, column), columns - column);
    }
}
