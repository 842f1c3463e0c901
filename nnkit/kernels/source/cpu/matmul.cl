// y = a @ b, for each outer index. `a` is [rows][k_size] with contiguous rows, and `b` is [k_size][columns].
//
// Row k of a panel of `b` starts at panel * panel_stride + k * k_stride. That describes both packed
// weights and an ordinary matrix.

#include "tile.h"

KERNEL void matmul(idx task, GLOBAL const INPUT *restrict a, GLOBAL const WEIGHT *restrict b,
                   GLOBAL RESULT *restrict y, Layout layout, idx rows, idx columns, idx k_size, idx panel_stride,
                   idx k_stride, idx block_rows AND_OPERANDS) {
    const TaskRange range = task_range(task, rows, columns, block_rows);
    SEEK_OPERANDS(layout, range.outer)
    const Strided out = locate(layout, OWN(0), range.outer), left = locate(layout, OWN(1), range.outer);
    GLOBAL const WEIGHT *panel = b + locate(layout, OWN(2), range.outer).start + range.panel * panel_stride;
    Lookahead ahead = look_ahead(panel + panel_stride, range);

    for (idx row = range.first_row, height; row < range.last_row; row += height) {
        height = tile_height(range.last_row - row);
        GLOBAL const INPUT *lines[TILE_ROWS];
        EACH_ROW(r) lines[r] = a + left.start + (row + (r < height ? r : 0)) * left.row;
        FETCH_FOR_EPILOGUE(y, out, row, range)
        Tile sums;
        clear(&sums);
        accumulate(&sums, lines, panel, k_stride, k_size, &ahead, height);
        STORE_TILE(sums, y, out, row + r, height, range, columns)
    }
}
