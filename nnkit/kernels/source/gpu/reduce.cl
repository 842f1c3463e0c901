// Reduces each part of each line with COMBINE, from START, into y[row and part][column].

#include "fused_expr.h"

typedef ELEMENT Partial;

#include "gpu/line.h"

KERNEL void reduce(idx task, LOCAL Shared *shared, GLOBAL const ELEMENT *restrict x, GLOBAL RESULT *restrict y,
                   Layout layout, Strides strides, idx cells, idx length, idx columns, idx parts,
                   idx piece AND_OPERANDS) {
    SEEK_OPERANDS(layout, 0)
    EACH_TURN(turn) {
        const Cell cell = own_cell(task, turn, cells);
        const Line line = line_of(cell, strides, length, columns, parts, piece);
        REDUCE(ELEMENT, total, START, COMBINE, at, line.count, TEAM, ELEMENT_AT(at))
        ACROSS_TEAM(total, COMBINE)
        if (cell.valid && MEMBER == 0) y[cell.number] = FUSED_EXPR(total, line.row, line.column);
    }
}
