// A fused expression whose first transposed operand, number STAGE, is contiguous down the rows. A task reads a
// square of it in that direction into local memory, and writes the results along the columns.

#include "fused_expr.h"

#define SIDE (GROUP >= 128 ? SQUARE : GROUP >= 32 ? SQUARE / 2 : SQUARE / 4)  // of the piece that is staged at once
#define PIECES (SQUARE / SIDE)
#define NUMBERED(name, n) JOINED(name, n)
#define JOINED(a, b) a##b
#define STAGED(type, data, at, r, c) shared->square[(c) - left][(r) - top]

typedef struct {
    ELEMENT square[SIDE][SIDE + 1];  // the odd length spreads a column over the memory banks
} Shared;

KERNEL void transpose(idx task, LOCAL Shared *shared, GLOBAL RESULT *restrict y, Layout layout, idx rows,
                      idx columns AND_OPERANDS) {
    const idx across = (columns + SQUARE - 1) / SQUARE, down = (rows + SQUARE - 1) / SQUARE;
    const idx outer = task / across / down;
    SEEK_OPERANDS(layout, outer)
    const Strided in = NUMBERED(where, STAGE), out = locate(layout, OWN(0), outer);

    for (int piece = 0; piece < PIECES * PIECES; piece++) {
        const idx top = task / across % down * SQUARE + piece / PIECES * SIDE;
        const idx left = task % across * SQUARE + piece % PIECES * SIDE;
        for (int at = ITEM; at < SIDE * SIDE; at += GROUP) {
            const idx row = top + at % SIDE, column = left + at / SIDE;
            if (row < rows && column < columns)
                shared->square[at / SIDE][at % SIDE] = NUMBERED(operand, STAGE)[in.start + row + column * in.column];
        }
        WAIT_FOR_GROUP;
        for (int at = ITEM; at < SIDE * SIDE; at += GROUP) {
            const idx row = top + at / SIDE, column = left + at % SIDE;
            if (row < rows && column < columns)
                y[out.start + row * out.row + column * out.column] = FUSED_EXPR(0.0f, row, column);
        }
        WAIT_FOR_GROUP;
    }
}
