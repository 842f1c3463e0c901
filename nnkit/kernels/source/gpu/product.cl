// The tiled matmul: y = a @ b for each outer index. A task is a tile of TILE_ROWS by TILE_COLUMNS, which
// takes both sides through local memory, SLAB values of k at a time. A work-item keeps ITEM_ROWS by
// ITEM_COLUMNS sums in registers. They lie apart, so that neighbouring items store to neighbouring columns.
//
// With WINDOW_AXES this is a convolution, and `a` is its input. There is then a row for each output pixel,
// an outer index for each group, and `tap_channels` values of k for each tap in turn.
//
// B_ALONG_K says in which direction b is contiguous, and so how to read it.

#include "gpu/weights.h"
#include "window.h"

#define SLAB MAX(16 * GROUP / ITEMS, 1)
#define ITEMS_ACROSS (TILE_COLUMNS / ITEM_COLUMNS)
#define ITEMS_DOWN (TILE_ROWS / ITEM_ROWS)
#define EACH_ROW(r) UNROLLED for (int r = 0; r < ITEM_ROWS; r++)
#define EACH_COLUMN(c) UNROLLED for (int c = 0; c < ITEM_COLUMNS; c++)

typedef struct {
    Pixel corners[WINDOW_AXES ? TILE_ROWS : 1];  // where each row's first tap falls
    Acc a[SLAB][TILE_ROWS + 1], b[SLAB][TILE_COLUMNS + 1];  // odd lengths spread a column over the memory banks
} Shared;

// How far a tap is from the first.
INLINE Pixel shift_of(Window window, idx tap) {
    const idx line = WINDOW_AXES > 1 ? tap / window[2].taps : 0, plane = WINDOW_AXES > 2 ? line / window[1].taps : 0;
    const Pixel shift = {0, plane * window[0].dilation, (line - plane * window[1].taps) * window[1].dilation,
                         (tap - line * window[2].taps) * window[2].dilation};
    return shift;
}

// Each work-item stages one value of `k`, for several rows. Past the ends there are zeros.
INLINE void stage_left(LOCAL Shared *shared, GLOBAL const INPUT *a, Strided at, Window window, idx top, idx rows,
                       idx k, idx k_size, idx tap_channels) {
#if WINDOW_AXES
    const Pixel shift = shift_of(window, k / tap_channels);
    const idx channel = k % tap_channels;
#endif
    for (int r = ITEM / SLAB; r < TILE_ROWS; r += GROUP / SLAB) {
        Acc term = 0;
#if WINDOW_AXES
        Pixel p = shared->corners[r];
        p.z += shift.z, p.y += shift.y, p.x += shift.x;
        const int valid =
            (WINDOW_AXES < 3 || inside(window, p.z)) && inside(window + 1, p.y) && inside(window + 2, p.x);
        if (valid && k < k_size) term = (Acc)a[at.start + pixel_number(window, p) * at.row + channel * at.column];
#else
        if (top + r < rows && k < k_size) term = (Acc)a[at.start + (top + r) * at.row + k * at.column];
#endif
        shared->a[ITEM % SLAB][r] = term;
    }
}

INLINE void stage_right(LOCAL Shared *shared, Weights b, idx left, idx columns, idx first, idx k_size) {
    for (int at = ITEM; at < SLAB * TILE_COLUMNS; at += GROUP) {
        const int k = B_ALONG_K ? at % SLAB : at / TILE_COLUMNS, c = B_ALONG_K ? at / SLAB : at % TILE_COLUMNS;
        shared->b[k][c] = first + k < k_size && left + c < columns ? weight_at(b, first + k, left + c) : 0;
    }
}

KERNEL void product(idx task, LOCAL Shared *shared, GLOBAL const INPUT *a, GLOBAL const WEIGHT *b,
                    GLOBAL const float *scales, GLOBAL const float *zeros, GLOBAL RESULT *restrict y, Layout layout,
                    Window window, idx rows, idx columns, idx k_size, idx tap_channels, idx block_size,
                    idx blocks, idx skipped AND_OPERANDS) {
    task += skipped;  // which other launches take
    const idx across = (columns + TILE_COLUMNS - 1) / TILE_COLUMNS, down = (rows + TILE_ROWS - 1) / TILE_ROWS;
    const idx left = task % across * TILE_COLUMNS, top = task / across % down * TILE_ROWS, outer = task / across / down;
    const Strided in = locate(layout, OWN(1), outer);
    const Weights right = {b, scales, zeros, locate(layout, OWN(2), outer), block_size, blocks};
#if WINDOW_AXES
    for (int r = ITEM; r < TILE_ROWS; r += GROUP)
        shared->corners[r] = first_tap(window, output_pixel(window, MIN(top + r, rows - 1)));
    WAIT_FOR_GROUP;
#endif

    for (int turn = 0; turn < ITEMS; turn += GROUP) {  // once, unless the device has made the group smaller
        const int item_row = (turn + ITEM) / ITEMS_ACROSS, item_column = (turn + ITEM) % ITEMS_ACROSS;
        Acc sums[ITEM_ROWS][ITEM_COLUMNS];
        EACH_ROW(r) EACH_COLUMN(c) sums[r][c] = 0;
        for (idx first = 0; first < k_size; first += SLAB) {
            stage_left(shared, a, in, window, top, rows, first + ITEM % SLAB, k_size, tap_channels);
            stage_right(shared, right, left, columns, first, k_size);
            WAIT_FOR_GROUP;
            for (int k = 0; k < SLAB; k++) {
                Acc weights[ITEM_COLUMNS];
                EACH_COLUMN(c) weights[c] = shared->b[k][item_column + c * ITEMS_ACROSS];
                EACH_ROW(r) {
                    const Acc term = shared->a[k][item_row + r * ITEMS_DOWN];
                    EACH_COLUMN(c) sums[r][c] = MULTIPLY_ADD(sums[r][c], term, weights[c]);
                }
            }
            WAIT_FOR_GROUP;
        }
        SEEK_OPERANDS(layout, outer)
        const Strided out = locate(layout, OWN(0), outer);
        EACH_ROW(r) EACH_COLUMN(c) {
            const idx row = top + item_row + r * ITEMS_DOWN, column = left + item_column + c * ITEMS_ACROSS;
            if (row < rows && column < columns)
                y[out.start + row * out.row + column * out.column] = FUSED_EXPR(sums[r][c], row, column);
        }
    }
}
