// Convolution as an implicit matmul: a row for each output pixel, and a group for each outer index.
//
// The weights are laid out as matmul.cl's `b`, with `k_size` rows for each tap in turn.
//
//   PADDED     some taps fall outside the input, and read `fill` instead
//   SCATTERED  the pixels are one phase of a transposed convolution, which `phase` places in the output

#include "tile.h"
#include "window.h"

KERNEL void convolution(idx task, GLOBAL const INPUT *restrict x, GLOBAL const WEIGHT *restrict b,
                        GLOBAL const INPUT *restrict fill, GLOBAL RESULT *restrict y, Layout layout, Window window,
                        Window phase, idx pixel_stride, idx group_stride, idx rows, idx columns, idx k_size,
                        idx panel_stride, idx k_stride, idx block_rows AND_OPERANDS) {
    const TaskRange range = task_range(task, rows, columns, block_rows);
    SEEK_OPERANDS(layout, range.outer)
    const Strided out = locate(layout, OWN(0), range.outer);
    GLOBAL const INPUT *group = x + range.outer * group_stride;
    GLOBAL const WEIGHT *panel = b + locate(layout, OWN(1), range.outer).start + range.panel * panel_stride;
    Lookahead ahead = look_ahead(panel + panel_stride, range);
    const Span deep = window[0], down = window[1], across = window[2];
    const idx line_stride = across.size * pixel_stride, plane_stride = down.size * line_stride;
    Pixel next = output_pixel(window, range.first_row);
    idx next_start = pixel_number(window, first_tap(window, next)) * pixel_stride;

    for (idx row = range.first_row, height; row < range.last_row; row += height) {
        height = tile_height(range.last_row - row);
        Pixel corner[TILE_ROWS];
        idx start[TILE_ROWS], place[TILE_ROWS];
        if (!PADDED && !SCATTERED && height == TILE_ROWS && next.x + TILE_ROWS < across.output) {
            EACH_ROW(r) start[r] = next_start, next_start += across.stride * pixel_stride;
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
                next_start += across.stride * pixel_stride;
                if (next.x == 0) next_start = pixel_number(window, first_tap(window, next)) * pixel_stride;
            }
        }
        if (!SCATTERED) FETCH_FOR_EPILOGUE(y, out, row, range)
        Tile sums;
        clear(&sums);
        GLOBAL const WEIGHT *weights = panel;
        for (idx kz = 0; kz < deep.taps; kz++)
            for (idx ky = 0; ky < down.taps; ky++)
                for (idx kx = 0; kx < across.taps; kx++, weights += k_size * k_stride) {
                    const Pixel tap = {0, kz * deep.dilation, ky * down.dilation, kx * across.dilation};
                    GLOBAL const INPUT *shifted =
                        group + (tap.z * plane_stride + tap.y * line_stride + tap.x * pixel_stride);
                    GLOBAL const INPUT *lines[TILE_ROWS];
                    EACH_ROW(r) {
                        const int valid = !PADDED || (inside(window, corner[r].z + tap.z) &
                                                     inside(window + 1, corner[r].y + tap.y) &
                                                     inside(window + 2, corner[r].x + tap.x));
                        lines[r] = valid ? shifted + start[r] : fill;
                    }
                    accumulate(&sums, lines, weights, k_stride, k_size, &ahead, height);
                }
        STORE_TILE(sums, y, out, SCATTERED ? place[r] : row + r, height, range, columns)
    }
}
