// Convolution as an implicit matrix product: a row for each output pixel, and a group for each outer
// index. A tap that falls in the padding reads `zeros`.
//
// The weights are laid out as matmul.cl's `b`, with `depth` rows for each tap in turn.

#include "tile.h"
#include "window.h"

KERNEL void convolution(idx task, GLOBAL const INPUT *restrict x, GLOBAL const WEIGHT *restrict b,
                        GLOBAL const INPUT *restrict zeros, GLOBAL RESULT *restrict y, Layout layout, Window window,
                        idx channels, idx rows, idx columns, idx depth, idx panel_step, idx depth_step,
                        idx block_rows AND_OPERANDS) {
    const Share share = share_of(task, rows, columns, block_rows);
    SEEK_OPERANDS(layout, share.outer)
    const Walk out = walk(layout, OWN(0), share.outer);
    GLOBAL const INPUT *group = x + share.outer * depth;
    GLOBAL const WEIGHT *panel = b + walk(layout, OWN(1), share.outer).start + share.panel * panel_step;
    Lookahead ahead = look_ahead(panel + panel_step, share);
    Pixel next = output_pixel(window, share.first_row);

    for (idx row = share.first_row; row < share.last_row; row += TILE_ROWS) {
        Pixel corner[TILE_ROWS];  // where each row's first tap falls
        idx start[TILE_ROWS];
        for (int r = 0; r < TILE_ROWS; r++) {
            const Pixel first = {next.batch, tapped(window, next.z, 0), tapped(window + 1, next.y, 0),
                                 tapped(window + 2, next.x, 0)};
            corner[r] = first;
            start[r] = pixel_number(window, first) * channels;
            if (row + r + 1 < rows) next = next_pixel(window, next);
        }
        Tile sums;
        clear(&sums);
        GLOBAL const WEIGHT *weights = panel;
        for (idx kz = 0; kz < window[0].taps; kz++)
            for (idx ky = 0; ky < window[1].taps; ky++)
                for (idx kx = 0; kx < window[2].taps; kx++, weights += depth * depth_step) {
                    const Pixel tap = {0, kz * window[0].dilation, ky * window[1].dilation, kx * window[2].dilation};
                    const idx shift = pixel_number(window, tap) * channels;
                    GLOBAL const INPUT *lines[TILE_ROWS];
                    EACH_ROW(r) {
                        const int real = !PADDED || (inside(window, corner[r].z + tap.z) &
                                                     inside(window + 1, corner[r].y + tap.y) &
                                                     inside(window + 2, corner[r].x + tap.x));
                        lines[r] = real ? group + (start[r] + shift) : zeros;
                    }
                    accumulate(&sums, lines, weights, depth_step, depth, &ahead);
                }
        FINISH_TILE(sums, y, out, row, share, columns);
    }
}
