// A formula is a fused chain of element-wise operators: a kernel's whole job, or its epilogue.
//
// The scheduler supplies:
//   formula(value, operands...)   the chain, as a function of the kernel's own result and its operands
//   OPERANDS(X, ...)              X(number, type, access, ...) for each operand
//   OPERAND_COUNT                 the operands come first in the layout, and then the kernel's own tensors

#include "layout.h"
#include "math.h"

#define SCALAR(data, at, r, c) splat(*data)
#define PER_ROW(data, at, r, c) splat(data[at.start + (r) * at.row])
#define DENSE(data, at, r, c) load(data + at.start + (r) * at.row + (c))
#define STRIDED(data, at, r, c) data[at.start + (r) * at.row + (c) * at.column]  // one lane only

#define DECLARE_OPERAND(n, type, access, a, b) , GLOBAL const type *restrict operand##n
#define PASS_OPERAND(n, type, access, a, b) , operand##n
#define SEEK_OPERAND(n, type, access, layout, outer) const Walk walk##n = walk(layout, n, outer);
#define FETCH_OPERAND(n, type, access, r, c) , access(operand##n, walk##n, r, c)

// End a parameter list, and the matching argument list.
#define AND_OPERANDS OPERANDS(DECLARE_OPERAND, , )
#define WITH_OPERANDS OPERANDS(PASS_OPERAND, , )

// SEEK_OPERANDS comes first, once for each outer index.
#define SEEK_OPERANDS(layout, outer) OPERANDS(SEEK_OPERAND, layout, outer)
#define FORMULA(value, row, column) formula(value OPERANDS(FETCH_OPERAND, row, column))
#define OWN(tensor) (OPERAND_COUNT + (tensor))
