// A fused expression on tensors of any strides. Neighbouring work-items take neighbouring elements, and each goes
// on `apart` elements further. AXES is 1 if there is one row, 2 if there is one outer index, or else 3.

#include "fused_expr.h"

KERNEL void elementwise(idx task, GLOBAL RESULT *restrict y, Layout layout, idx size, idx rows, idx columns,
                        idx apart AND_OPERANDS) {
    for (idx at = task; at < size; at += apart) {
        const idx line = AXES > 1 ? at / columns : 0, outer = AXES > 2 ? line / rows : 0;
        const idx row = line - outer * rows, column = at - line * columns;
        SEEK_OPERANDS(layout, outer)
        const Strided out = locate(layout, OWN(0), outer);
        y[out.start + row * out.row + column * out.column] = FUSED_EXPR(0.0f, row, column);
    }
}
