// (x - mean) / sqrt(variance + epsilon) along each line. The mean is 0 unless CENTERED.

#include "fused_expr.h"
#include "gpu/statistics.h"

INLINE float square(float x) { return x * x; }

KERNEL void standardize(idx task, LOCAL Shared *shared, GLOBAL const float *restrict x, GLOBAL float *partials,
                        GLOBAL RESULT *restrict y, Layout layout, Strides strides, idx cells, idx length, idx columns,
                        idx parts, idx piece, float epsilon AND_OPERANDS) {
    SEEK_OPERANDS(layout, 0)
    const Strided out = locate(layout, OWN(0), 0);
    EACH_TURN(turn) {
        const Cell cell = own_cell(task, turn, cells);
        const Line line = line_of(cell, strides, length, columns, parts, piece);
#if CENTERED
        STATISTIC(0, total, 0.0f, SUM, ELEMENT_AT(at))
        const float mean = total / (float)length;
#else
        const float mean = 0.0f;
#endif
        STATISTIC(CENTERED, spread, 0.0f, SUM, square(ELEMENT_AT(at) - mean))
        const float gain = 1.0f / sqrt(spread / (float)length + epsilon);
        if (cell.valid) EACH_POSITION(at, line) STORE_RESULT((ELEMENT_AT(at) - mean) * gain, at)
    }
}
