// Reduces x[row][length][column] over its middle axis with COMBINE, from START.
// ALONG_ROWS says that there is one column, so that the vectors lie along the reduced axis.
// INTEGERS do not round, and go in one plain loop, which the compiler turns into vectors.

#include "combine.h"
#include "fused_expr.h"
#include "summation.h"

#if LANES == 1
typedef ELEMENT Value;
#else
typedef vfloat Value;
#endif

KERNEL void reduce(idx task, GLOBAL const ELEMENT *restrict x, GLOBAL ELEMENT *restrict y, Layout layout, idx rows,
                   idx length, idx columns, idx block_cells AND_OPERANDS) {
    SEEK_OPERANDS(layout, 0)
    const Strided out = locate(layout, OWN(0), 0);
    const idx vectors = (columns + LANES - 1) / LANES;

    for (idx cell = task * block_cells; cell < MIN((task + 1) * block_cells, rows * vectors); cell++) {
        const idx row = ALONG_ROWS ? cell : cell / vectors, column = ALONG_ROWS ? 0 : cell % vectors * LANES;
        GLOBAL const ELEMENT *first = x + row * length * columns + column;
#if INTEGERS && ALONG_ROWS
        ELEMENT total = START;
        for (idx at = 0; at < length; at++) total = COMBINE_SCALARS(total, first[at]);
#elif ALONG_ROWS
        REDUCE(Value, lanes, splat(START), COMBINE, at, length, LANES,
               first_lanes(load(first + at), length - at, START))
        ELEMENT single;
        ACROSS_LANES(single, lanes, COMBINE_SCALARS);
        const Value total = splat(single);
#else
        REDUCE(Value, total, splat(START), COMBINE, at, length, 1, load(first + at * columns))
#endif
        store_some(y + out.start + row * out.row + column, FUSED_EXPR(total, row, column), columns - column);
    }
}
