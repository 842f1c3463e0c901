// Convolution as an implicit matrix product: a row for each output pixel, and a group for each outer index.
//
// The weights are laid out as matmul.cl's `b`, with `depth` rows for each tap in turn.
//
//   PADDED     some taps fall outside the input, and read `fill` instead
//   SCATTERED  the pixels are one phase of a transposed convolution, which `phase` places in the output

#include "tile.h"
#include "window.h"

KERNEL void convolution(idx task, GLOBAL const INPUT *restrict x, GLOBAL const WEIGHT *restrict b,
                        GLOBAL const INPUT *restrict fill, GLOBAL RESULT *restrict y, Layout layout, Window window,
                        Window phase, idx pixel_step, idx group_step, idx rows, idx columns, idx depth,
                        idx panel_step, idx depth_step, idx block_rows AND_OPERANDS) {
    const Share share = share_of(task, rows, columns, block_rows);
    SEEK_OPERANDS(layout, share.outer)
    const Walk out = walk(layout, OWN(0), share.outer);
    GLOBAL const INPUT *group = x + share.outer * group_step;
    GLOBAL const WEIGHT *panel = b + walk(layout, OWN(1), share.outer).start + share.panel * panel_step;
    Lookahead ahead = look_ahead(panel + panel_step, share);
    const Span deep = window[0], down = window[1], across = window[2];
    const idx line_step = across.size * pixel_step, plane_step = down.size * line_step;
    Pixel next = output_pixel(window, share.first_row);
    idx next_start = pixel_number(window, first_tap(window, next)) * pixel_step;

    for (idx row = share.first_row, height; row < share.last_row; row += height) {
        height = tile_height(share.last_row - row);
        Pixel corner[TILE_ROWS];
        idx start[TILE_ROWS], place[TILE_ROWS];
        if (!PADDED && !SCATTERED && height == TILE_ROWS && next.x + TILE_ROWS < across.output) {
            EACH_ROW(r) start[r] = next_start, next_start += across.stride * pixel_step;
            next.x += TILE_ROWS;
        } else {
            ROLLED for (int r = 0; r < TILE_ROWS; r++) {
                if (r >= height) {  // a spare row reads what the first one does
                    start[r] = start[0];
                    if (PADDED) corner[r] = corner[0];
                    continue;
                }
                start[r] = next_start;
                if (PADDED) corner[r] = first_tap(window, next);
                if (SCATTERED) place[r] = pixel_number(phase, first_tap(phase, next));
                next = next_pixel(window, next);
                next_start += across.stride * pixel_step;
                if (next.x == 0) next_start = pixel_number(window, first_tap(window, next)) * pixel_step;
            }
        }
        if (!SCATTERED) FETCH_FOR_EPILOGUE(y, out, row, share)
        Tile sums;
        clear(&sums);
        GLOBAL const WEIGHT *weights = panel;
        for (idx kz = 0; kz < deep.taps; kz++)
            for (idx ky = 0; ky < down.taps; ky++)
                for (idx kx = 0; kx < across.taps; kx++, weights += depth * depth_step) {
                    const Pixel tap = {0, kz * deep.dilation, ky * down.dilation, kx * across.dilation};
                    GLOBAL const INPUT *shifted = group + (tap.z * plane_step + tap.y * line_step + tap.x * pixel_step);
                    GLOBAL const INPUT *lines[TILE_ROWS];
                    EACH_ROW(r) {
                        const int real = !PADDED || (inside(window, corner[r].z + tap.z) &
                                                     inside(window + 1, corner[r].y + tap.y) &
                                                     inside(window + 2, corner[r].x + tap.x));
                        lines[r] = real ? shifted + start[r] : fill;
                    }
                    accumulate(&sums, lines, weights, depth_step, depth, &ahead, height);
                }
        STORE_TILE(sums, y, out, SCATTERED ? place[r] : row + r, height, share, columns)
    }
}
