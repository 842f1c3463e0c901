// A fused expression is a chain of element-wise operators. It is either a kernel's whole job, or its
// epilogue: what is applied to each result before that is stored.
//
// The scheduler defines:
//   fused_expr(value, operands...)  the chain, as a function of the kernel's result and other operands
//   OPERANDS(X, ...)                X(number, type, access, ...) for each operand
//   OPERAND_COUNT                   how many there are. In the layout table they come first, and
//                                   OWN(n) numbers the kernel's own tensors after them.

#include "layout.h"
#include "math.h"

// The kinds of access, by how an operand is broadcast.
#define SCALAR(type, data, at, r, c) SPLAT_LANES(type, *data)
#define PER_ROW(type, data, at, r, c) SPLAT_LANES(type, data[at.start + (r) * at.row])
#define PER_COLUMN(type, data, at, r, c) LOAD_LANES(type, data + at.start + (c))
#define DENSE(type, data, at, r, c) LOAD_LANES(type, data + at.start + (r) * at.row + (c))
#define STRIDED(type, data, at, r, c) data[at.start + (r) * at.row + (c) * at.column]  // one lane only

#define DECLARE_OPERAND(n, type, access, a, b) , GLOBAL const type *restrict operand##n
#define PASS_OPERAND(n, type, access, a, b) , operand##n
#define SEEK_OPERAND(n, type, access, layout, outer) const Strided where##n = locate(layout, n, outer);
#define FETCH_OPERAND(n, type, access, r, c) , access(type, operand##n, where##n, r, c)

// End a parameter list, and the matching argument list.
#define AND_OPERANDS OPERANDS(DECLARE_OPERAND, , )
#define WITH_OPERANDS OPERANDS(PASS_OPERAND, , )

// SEEK_OPERANDS comes first, once for each outer index.
#define SEEK_OPERANDS(layout, outer) OPERANDS(SEEK_OPERAND, layout, outer)
#define FUSED_EXPR(value, row, column) fused_expr(value OPERANDS(FETCH_OPERAND, row, column))
#define OWN(tensor) (OPERAND_COUNT + (tensor))

// For a loop down a column: HOIST_OPERANDS loads, before the loop, the operands that are the same in every
// row, and HOISTED_FUSED_EXPR loads the rest. The compiler cannot hoist them, since a store might change any.
#define HOIST_OPERANDS(column) OPERANDS(HOIST_OPERAND, , column)
#define HOISTED_FUSED_EXPR(value, row, column) fused_expr(value OPERANDS(HOISTED_OPERAND, row, column))

#define IS_HOISTED_SCALAR 1
#define IS_HOISTED_PER_COLUMN 1
#define IS_HOISTED_PER_ROW 0
#define IS_HOISTED_DENSE 0
#define IS_HOISTED_STRIDED 0
#define HOIST_OPERAND(n, type, access, r, c) \
    LANES_OF(type) hoisted##n;               \
    if (IS_HOISTED_##access) hoisted##n = access(type, operand##n, where##n, 0, c);
#define HOISTED_OPERAND(n, type, access, r, c) \
    , IS_HOISTED_##access ? hoisted##n : access(type, operand##n, where##n, r, c)
