// The core of layer, instance and RMS normalisation: (x - mean) / sqrt(variance + epsilon) along
// contiguous rows. The scale and bias are its epilogue.

#include "fused_expr.h"
#include "quads.h"
#include "summation.h"

INLINE vfloat raised(vfloat x, int squared) { return squared ? x * x : x; }

// The sum of x - mean, or of its square. It takes four vectors at a step, so that few additions wait for another.
INLINE float moment(GLOBAL const float *x, idx count, float mean, int squared) {
#define TERM(n) raised(load(x + at + (n) * LANES) - mean, squared)
    const idx full = count / (4 * LANES) * (4 * LANES);
    REDUCE(vfloat, sums, splat(0.0f), SUM, at, full, 4 * LANES, (TERM(0) + TERM(1)) + (TERM(2) + TERM(3)))
    for (idx at = full; at < count; at += LANES) sums += first_lanes(TERM(0), count - at, 0.0f);
    return lane_sum(sums);
}

KERNEL void standardize(idx task, GLOBAL const float *restrict x, GLOBAL float *restrict y, Layout layout, idx rows,
                        idx columns, idx center, float epsilon, idx block_rows AND_OPERANDS) {
    SEEK_OPERANDS(layout, 0)
    const Strided out = locate(layout, OWN(0), 0);
    const idx last = MIN((task + 1) * block_rows, rows);

    // Each stage of a row ends in a long wait for one number. The same stage of the next rows fills it.
    for (idx first = task * block_rows; first < last; first += 4) {
        const idx count = MIN(last - first, 4);
        float means[4], gains[4];
        for (idx r = 0; r < count; r++)
            means[r] = center ? moment(x + (first + r) * columns, columns, 0.0f, 0) / (float)columns : 0.0f;
        for (idx r = 0; r < count; r++) {
            const float variance = moment(x + (first + r) * columns, columns, means[r], 1) / (float)columns;
            gains[r] = 1.0f / SQUARE_ROOT(variance + epsilon);
        }
        for (idx row = first; row < first + count; row++) {
            GLOBAL const float *in = x + row * columns;
            GLOBAL float *line = y + out.start + row * out.row;
            const float mean = means[row - first], gain = gains[row - first];
            idx at = 0;
            for (; at + LANES <= columns; at += LANES)
                store(line + at, FUSED_EXPR((load(in + at) - mean) * gain, row, at));
            if (at < columns) store_some(line + at, FUSED_EXPR((load(in + at) - mean) * gain, row, at), columns - at);
        }
    }
}
