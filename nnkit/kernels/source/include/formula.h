// A formula is a fused chain of element-wise operators: a kernel's whole job, or its epilogue.
//
// The scheduler supplies:
//   formula(value, operands...)   the chain, as a function of the kernel's own result and its operands
//   OPERANDS(X, ...)              X(number, type, access, ...) for each operand
//   OPERAND_COUNT                 the operands come first in the layout, and then the kernel's own tensors

#include "layout.h"
#include "math.h"

#define SCALAR(type, data, at, r, c) SPLAT_LANES(type, *data)
#define PER_ROW(type, data, at, r, c) SPLAT_LANES(type, data[at.start + (r) * at.row])
#define PER_COLUMN(type, data, at, r, c) LOAD_LANES(type, data + at.start + (c))
#define DENSE(type, data, at, r, c) LOAD_LANES(type, data + at.start + (r) * at.row + (c))
#define STRIDED(type, data, at, r, c) data[at.start + (r) * at.row + (c) * at.column]  // one lane only

#define DECLARE_OPERAND(n, type, access, a, b) , GLOBAL const type *restrict operand##n
#define PASS_OPERAND(n, type, access, a, b) , operand##n
#define SEEK_OPERAND(n, type, access, layout, outer) const Walk walk##n = walk(layout, n, outer);
#define FETCH_OPERAND(n, type, access, r, c) , access(type, operand##n, walk##n, r, c)

// End a parameter list, and the matching argument list.
#define AND_OPERANDS OPERANDS(DECLARE_OPERAND, , )
#define WITH_OPERANDS OPERANDS(PASS_OPERAND, , )

// SEEK_OPERANDS comes first, once for each outer index.
#define SEEK_OPERANDS(layout, outer) OPERANDS(SEEK_OPERAND, layout, outer)
#define FORMULA(value, row, column) formula(value OPERANDS(FETCH_OPERAND, row, column))
#define OWN(tensor) (OPERAND_COUNT + (tensor))

// To go down a column, HOLD_OPERANDS fetches those that do not change on the way, and HELD_FORMULA the rest.
// The compiler cannot do that itself, since a store might change any of them.
#define HOLD_OPERANDS(column) OPERANDS(HOLD_OPERAND, , column)
#define HELD_FORMULA(value, row, column) formula(value OPERANDS(HELD_OPERAND, row, column))

#define IS_HELD_SCALAR 1
#define IS_HELD_PER_COLUMN 1
#define IS_HELD_PER_ROW 0
#define IS_HELD_DENSE 0
#define IS_HELD_STRIDED 0
#define HOLD_OPERAND(n, type, access, r, c) \
    LANES_OF(type) held##n;                 \
    if (IS_HELD_##access) held##n = access(type, operand##n, walk##n, 0, c);
#define HELD_OPERAND(n, type, access, r, c) , IS_HELD_##access ? held##n : access(type, operand##n, walk##n, r, c)
