// A fused expression on tensors of any strides. With the identity it is the general copy.
//
// A task takes `block_outers` outer indices, `block_rows` rows and `block_columns` columns.

#include "fused_expr.h"

#define RESULT_AT(row, column) FUSED_EXPR(splat(0.0f), row, column)

KERNEL void elementwise(idx task, GLOBAL RESULT *restrict y, Layout layout, idx outers, idx rows, idx columns,
                        idx block_outers, idx block_rows, idx block_columns AND_OPERANDS) {
    const idx across = (columns + block_columns - 1) / block_columns, down = (rows + block_rows - 1) / block_rows;
    const idx first_column = task % across * block_columns, last_column = MIN(first_column + block_columns, columns);
    const idx first_row = task / across % down * block_rows, last_row = MIN(first_row + block_rows, rows);
    const idx first_outer = task / across / down * block_outers, last_outer = MIN(first_outer + block_outers, outers);

    for (idx outer = first_outer; outer < last_outer; outer++) {
        SEEK_OPERANDS(layout, outer)
        const Strided out = locate(layout, OWN(0), outer);
        const idx step = DENSE_RESULT ? 1 : out.column;
        for (idx row = first_row; row < last_row; row++) {
            GLOBAL RESULT *line = y + out.start + row * out.row;
            idx column = first_column;
            for (; column + LANES <= last_column; column += LANES)
                STORE_LANES(RESULT, line + column * step, RESULT_AT(row, column), LANES);
            if (LANES > 1 && column < last_column)
                STORE_LANES(RESULT, line + column, RESULT_AT(row, column), last_column - column);
        }
    }
}
