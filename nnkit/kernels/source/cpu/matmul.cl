// y = a @ b, for each outer index. The rows of `a` are contiguous.
//
// Row k of a panel of `b` starts at panel * panel_step + k * depth_step. That describes both packed
// weights and an ordinary matrix.

#include "tile.h"

KERNEL void matmul(idx task, GLOBAL const INPUT *restrict a, GLOBAL const WEIGHT *restrict b,
                   GLOBAL RESULT *restrict y, Layout layout, idx rows, idx columns, idx depth, idx panel_step,
                   idx depth_step, idx block_rows AND_OPERANDS) {
    const Share share = share_of(task, rows, columns, block_rows);
    SEEK_OPERANDS(layout, share.outer)
    const Walk out = walk(layout, OWN(0), share.outer), left = walk(layout, OWN(1), share.outer);
    GLOBAL const WEIGHT *panel = b + walk(layout, OWN(2), share.outer).start + share.panel * panel_step;
    Lookahead ahead = look_ahead(panel + panel_step, share);

    for (idx row = share.first_row, height; row < share.last_row; row += height) {
        height = tile_height(share.last_row - row);
        GLOBAL const INPUT *lines[TILE_ROWS];
        EACH_ROW(r) lines[r] = a + left.start + (row + (r < height ? r : 0)) * left.row;
        FETCH_FOR_EPILOGUE(y, out, row, share)
        Tile sums;
        clear(&sums);
        accumulate(&sums, lines, panel, depth_step, depth, &ahead, height);
        STORE_TILE(sums, y, out, row + r, height, share, columns)
    }
}
