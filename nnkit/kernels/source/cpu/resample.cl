// Resize along one axis, from tables of taps.
// y[block][i][column] is the sum over k of weights[i][k] * x[block][indices[i][k]][column].

#include "fused_expr.h"

KERNEL void resample(idx task, GLOBAL const float *restrict x, GLOBAL const i32 *restrict indices,
                     GLOBAL const float *restrict weights, GLOBAL float *restrict y, Layout layout, idx rows,
                     idx columns, idx size, idx outputs, idx taps, idx block_rows AND_OPERANDS) {
    SEEK_OPERANDS(layout, 0)
    const Strided out = locate(layout, OWN(0), 0);
    idx block = task * block_rows / outputs, i = task * block_rows % outputs;

    for (idx row = task * block_rows; row < MIN((task + 1) * block_rows, rows); row++) {
        for (idx column = 0; column < columns; column += LANES) {
            vfloat sum = splat(0.0f);
            for (idx k = i * taps; k < (i + 1) * taps; k++)
                sum += weights[k] * load(x + (block * size + indices[k]) * columns + column);
            store_some(y + out.start + row * out.row + column, FUSED_EXPR(sum, row, column), columns - column);
        }
        if (++i == outputs) i = 0, block++;
    }
}
