// (x - mean) / sqrt(variance + epsilon) along contiguous rows. The scale and bias are its epilogue.

#include "formula.h"
#include "summation.h"

INLINE vfloat square(vfloat x) { return x * x; }

KERNEL void standardize(idx task, GLOBAL const float *restrict x, GLOBAL float *restrict y, Layout layout, idx rows,
                        idx columns, idx center, float epsilon, idx block_rows AND_OPERANDS) {
    SEEK_OPERANDS(layout, 0)
    const Walk out = walk(layout, OWN(0), 0);

    for (idx row = task * block_rows; row < MIN((task + 1) * block_rows, rows); row++) {
        GLOBAL const float *in = x + row * columns;
        float mean = 0.0f, spread;
        if (center) {
            REDUCE(vfloat, sums, splat(0.0f), SUM, at, columns, LANES, first_lanes(load(in + at), columns - at, 0.0f))
            ACROSS_LANES(mean, sums, SUM);
            mean /= (float)columns;
        }
        REDUCE(vfloat, squares, splat(0.0f), SUM, at, columns, LANES,
               square(first_lanes(load(in + at) - mean, columns - at, 0.0f)))
        ACROSS_LANES(spread, squares, SUM);
        const float gain = 1.0f / SQUARE_ROOT(spread / (float)columns + epsilon);
        for (idx at = 0; at < columns; at += LANES)
            store_some(y + out.start + row * out.row + at,
                       FORMULA((load(in + at) - mean) * gain, row, at), columns - at);
    }
}
