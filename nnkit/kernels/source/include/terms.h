// The types of a product or a sliding window, which may be floats or integers, and its way out.
//
//   INPUT, WEIGHT   the elements in memory
//   INTEGER_TERMS   whether the arithmetic is int32, which wraps, or float
//   INTEGER_RESULT  whether the epilogue is given integers
//   RESULT          the elements of the output, which the epilogue makes
//
// Float terms with an integer result are small whole numbers, and at most EXACT_TERMS go in one sum.

#include "formula.h"

#if INTEGER_TERMS
typedef i32 Term;
typedef vint vterm;
#define TERMS_OF(integers) (integers)
#define INTEGERS_OF(terms) (terms)
#define GREATER_TERM greatest
INLINE vterm terms_from_float(GLOBAL const float *from) { return TO_INTEGERS(load(from)); }
#else
typedef float Term;
typedef vfloat vterm;
#define TERMS_OF(integers) TO_FLOATS(integers)
#define INTEGERS_OF(terms) TO_INTEGERS(terms)
#define GREATER_TERM maximum
INLINE vterm terms_from_float(GLOBAL const float *from) { return load(from); }
#endif

#define splat_term(x) ((Term)(x) - (vterm)ZERO_LANES)

// LOAD_TERMS(type, from) reads a vector of elements of any of the types above.
#define LOAD_TERMS(type, from) TYPED(terms_from_, type)(from)
#define INTEGER_LOADER(type) \
    INLINE vterm terms_from_##type(GLOBAL const type *from) { return TERMS_OF(load_##type(from)); }

INTEGER_LOADER(i8)
INTEGER_LOADER(u8)
INTEGER_LOADER(i16)
INTEGER_LOADER(u16)
INTEGER_LOADER(i32)
INTEGER_LOADER(u32)

#if INTEGER_RESULT
typedef vint vresult;
#define RESULT_OF(terms) INTEGERS_OF(terms)
#else
typedef vfloat vresult;
#define RESULT_OF(terms) (terms)
#endif

// Applies the epilogue to a block of ROWS by VECTORS values, and stores its first `height` rows and `width` columns.
// VALUE and ROW are expressions in `r` and `v`: a value, and the number of its row in the output.
//
// Sums stay in registers only while all their indices are constants. So a LIGHT_FORMULA is unrolled, and
// any other, which would then take long to compile, loops over a copy.
#define STORE_BLOCK(ROWS, VECTORS, VALUE, ROW, height, y, out, first, width)                                   \
    if (LIGHT_FORMULA && (MASKED_STORES || (width) >= VECTORS * LANES)) {                                      \
        UNROLLED for (int v = 0; v < VECTORS; v++) {                                                           \
            const idx column = (first) + v * LANES, count = MASKED_STORES ? (width) - v * LANES : LANES;       \
            if (count <= 0) continue;                                                                          \
            HOLD_OPERANDS(column)                                                                              \
            UNROLLED for (int r = 0; r < ROWS; r++) if (r < (height)) STORE_ONE(y, out, VALUE, ROW);           \
        }                                                                                                      \
    } else {                                                                                                   \
        vresult done[VECTORS][ROWS];                                                                           \
        UNROLLED for (int v = 0; v < VECTORS; v++) UNROLLED for (int r = 0; r < ROWS; r++) done[v][r] = VALUE; \
        ROLLED for (idx v = 0; v < VECTORS && v * LANES < (width); v++) {                                      \
            const idx column = (first) + v * LANES, count = (width) - v * LANES;                               \
            HOLD_OPERANDS(column)                                                                              \
            ROLLED for (idx r = 0; r < (height); r++) STORE_ONE(y, out, done[v][r], ROW);                      \
        }                                                                                                      \
    }

#define STORE_ONE(y, out, value, number) \
    STORE_LANES(RESULT, y + out.start + (number) * out.row + column, HELD_FORMULA(value, number, column), count)
