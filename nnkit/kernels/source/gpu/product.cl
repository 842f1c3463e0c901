// y = a @ b for each outer index. A task is a tile of TILE_ROWS by TILE_COLUMNS, which takes both sides
// through local memory, a slab of the depth at a time. A work-item keeps OWN_ROWS by OWN_COLUMNS sums in
// registers. They lie apart, so that neighbouring items store to neighbouring columns.
//
// With WINDOW_AXES this is a convolution, and `a` is its input. There is then a row for each output pixel,
// an outer index for each group, and `tap_depth` of the depth for each tap in turn.
//
// B_ALONG_DEPTH says in which direction b is contiguous, and so how to read it.

#include "gpu/weights.h"
#include "window.h"

#define SLAB MAX(16 * GROUP / ITEMS, 1)
#define ITEMS_ACROSS (TILE_COLUMNS / OWN_COLUMNS)
#define ITEMS_DOWN (TILE_ROWS / OWN_ROWS)
#define EACH_ROW(r) UNROLLED for (int r = 0; r < OWN_ROWS; r++)
#define EACH_COLUMN(c) UNROLLED for (int c = 0; c < OWN_COLUMNS; c++)

typedef struct {
    Pixel corners[WINDOW_AXES ? TILE_ROWS : 1];  // where each row's first tap falls
    Term a[SLAB][TILE_ROWS + 1], b[SLAB][TILE_COLUMNS + 1];  // odd lengths spread a column over the memory banks
} Shared;

// How far a tap is from the first.
INLINE Pixel shift_of(Window window, idx tap) {
    const idx line = WINDOW_AXES > 1 ? tap / window[2].taps : 0, plane = WINDOW_AXES > 2 ? line / window[1].taps : 0;
    const Pixel shift = {0, plane * window[0].dilation, (line - plane * window[1].taps) * window[1].dilation,
                         (tap - line * window[2].taps) * window[2].dilation};
    return shift;
}

// Each work-item stages one position `k` of the depth, for several rows. Past the ends there are zeros.
INLINE void stage_left(LOCAL Shared *shared, GLOBAL const INPUT *a, Walk at, Window window, idx top, idx rows,
                       idx k, idx depth, idx tap_depth) {
#if WINDOW_AXES
    const Pixel shift = shift_of(window, k / tap_depth);
    const idx channel = k % tap_depth;
#endif
    for (int r = ITEM / SLAB; r < TILE_ROWS; r += GROUP / SLAB) {
        Term term = 0;
#if WINDOW_AXES
        Pixel p = shared->corners[r];
        p.z += shift.z, p.y += shift.y, p.x += shift.x;
        const int real = (WINDOW_AXES < 3 || inside(window, p.z)) && inside(window + 1, p.y) && inside(window + 2, p.x);
        if (real && k < depth) term = (Term)a[at.start + pixel_number(window, p) * at.row + channel * at.column];
#else
        if (top + r < rows && k < depth) term = (Term)a[at.start + (top + r) * at.row + k * at.column];
#endif
        shared->a[ITEM % SLAB][r] = term;
    }
}

INLINE void stage_right(LOCAL Shared *shared, Weights b, idx left, idx columns, idx first, idx depth) {
    for (int at = ITEM; at < SLAB * TILE_COLUMNS; at += GROUP) {
        const int k = B_ALONG_DEPTH ? at % SLAB : at / TILE_COLUMNS, c = B_ALONG_DEPTH ? at / SLAB : at % TILE_COLUMNS;
        shared->b[k][c] = first + k < depth && left + c < columns ? weight_at(b, first + k, left + c) : 0;
    }
}

KERNEL void product(idx task, LOCAL Shared *shared, GLOBAL const INPUT *a, GLOBAL const WEIGHT *b,
                    GLOBAL const float *scales, GLOBAL const float *zeros, GLOBAL RESULT *restrict y, Layout layout,
                    Window window, idx rows, idx columns, idx depth, idx tap_depth, idx block_size,
                    idx blocks AND_OPERANDS) {
    const idx across = (columns + TILE_COLUMNS - 1) / TILE_COLUMNS, down = (rows + TILE_ROWS - 1) / TILE_ROWS;
    const idx left = task % across * TILE_COLUMNS, top = task / across % down * TILE_ROWS, outer = task / across / down;
    const Walk in = walk(layout, OWN(1), outer);
    const Weights right = {b, scales, zeros, walk(layout, OWN(2), outer), block_size, blocks};
#if WINDOW_AXES
    for (int r = ITEM; r < TILE_ROWS; r += GROUP)
        shared->corners[r] = first_tap(window, output_pixel(window, MIN(top + r, rows - 1)));
    WAIT_FOR_GROUP;
#endif

    for (int turn = 0; turn < ITEMS; turn += GROUP) {  // once, unless the device has made the group smaller
        const int own_row = (turn + ITEM) / ITEMS_ACROSS, own_column = (turn + ITEM) % ITEMS_ACROSS;
        Term sums[OWN_ROWS][OWN_COLUMNS];
        EACH_ROW(r) EACH_COLUMN(c) sums[r][c] = 0;
        for (idx first = 0; first < depth; first += SLAB) {
            stage_left(shared, a, in, window, top, rows, first + ITEM % SLAB, depth, tap_depth);
            stage_right(shared, right, left, columns, first, depth);
            WAIT_FOR_GROUP;
            for (int k = 0; k < SLAB; k++) {
                Term weights[OWN_COLUMNS];
                EACH_COLUMN(c) weights[c] = shared->b[k][own_column + c * ITEMS_ACROSS];
                EACH_ROW(r) {
                    const Term term = shared->a[k][own_row + r * ITEMS_DOWN];
                    EACH_COLUMN(c) sums[r][c] = WITH_PRODUCT(sums[r][c], term, weights[c]);
                }
            }
            WAIT_FOR_GROUP;
        }
        SEEK_OPERANDS(layout, outer)
        const Walk out = walk(layout, OWN(0), outer);
        EACH_ROW(r) EACH_COLUMN(c) {
            const idx row = top + own_row + r * ITEMS_DOWN, column = left + own_column + c * ITEMS_ACROSS;
            if (row < rows && column < columns)
                y[out.start + row * out.row + column * out.column] = FORMULA(sums[r][c], row, column);
        }
    }
}
