// y[block][i][column] is the sum over k of weights[i][k] * x[block][indices[i][k]][column].
// A task is one element of y.

#include "fused_expr.h"

KERNEL void resample(idx task, GLOBAL const float *restrict x, GLOBAL const i32 *restrict indices,
                     GLOBAL const float *restrict weights, GLOBAL RESULT *restrict y, Layout layout, idx columns,
                     idx size, idx outputs, idx taps AND_OPERANDS) {
    SEEK_OPERANDS(layout, 0)
    const idx row = task / columns, column = task % columns, block = row / outputs, first = row % outputs * taps;
    float sum = 0.0f;
    for (idx k = first; k < first + taps; k++) sum += weights[k] * x[(block * size + indices[k]) * columns + column];
    y[task] = FUSED_EXPR(sum, row, column);
}
