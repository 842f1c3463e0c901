// Softmax along each line, or its logarithm with LOGARITHMIC.

#include "fused_expr.h"
#include "gpu/statistics.h"

#define POWER_AT(at) exponential(ELEMENT_AT(at) - peak)

INLINE float below_one(float x) { return x < 1.0f ? x : 0.0f; }

KERNEL void softmax(idx task, LOCAL Shared *shared, GLOBAL const float *restrict x, GLOBAL float *partials,
                    GLOBAL RESULT *restrict y, Layout layout, Strides strides, idx cells, idx length, idx columns,
                    idx parts, idx piece AND_OPERANDS) {
    SEEK_OPERANDS(layout, 0)
    const Strided out = locate(layout, OWN(0), 0);
    EACH_TURN(turn) {
        const Cell cell = own_cell(task, turn, cells);
        const Line line = line_of(cell, strides, length, columns, parts, piece);
        STATISTIC(0, peak, -INFINITY, MAXIMUM, ELEMENT_AT(at))
        STATISTIC(1, total, 0.0f, SUM, POWER_AT(at))
#if LOGARITHMIC
        // The peak's own 1 would swamp small terms, so they are summed without it as well.
        STATISTIC(2, others, 0.0f, SUM, below_one(POWER_AT(at)))
        const float shift = total < 1.5f ? log1p(others) : log(total);
        if (cell.valid) EACH_POSITION(at, line) STORE_RESULT(ELEMENT_AT(at) - peak - shift, at)
#else
        const float scale = 1.0f / total;
        if (cell.valid) EACH_POSITION(at, line) STORE_RESULT(POWER_AT(at) * scale, at)
#endif
    }
}
