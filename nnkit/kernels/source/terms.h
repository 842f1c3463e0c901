// The types of a product or a sliding window, which may be floats or integers.
//
//   INPUT, WEIGHT   the elements in memory
//   INTEGER_TERMS   whether the arithmetic is int32, which wraps, or float
//   RESULT          the elements of the output. Only a float result has an epilogue.
//
// Float terms with an integer result are small whole numbers, and at most EXACT_TERMS go in one sum.

#include "formula.h"

#if INTEGER_TERMS
typedef i32 Term;
typedef vint vterm;
#else
typedef float Term;
typedef vfloat vterm;
#endif

#define splat_term(x) ((Term)(x) - (vterm)ZERO_LANES)

// LOAD_TERMS(type, from) reads a vector of elements of any of the types above.
#define LOAD_TERMS(type, from) PASTED(terms_from_, type)(from)
#define PASTED(a, b) a##b
#define INTEGER_LOADER(type) \
    INLINE vterm terms_from_##type(GLOBAL const type *from) { return TERMS_OF(LOAD_INTEGERS(type, from)); }

#if INTEGER_TERMS
#define TERMS_OF(integers) (integers)
#define INTEGERS_OF(terms) (terms)
#define GREATER_TERM(a, b) (((a) & ((a) > (b))) | ((b) & ((a) <= (b))))
INLINE vterm terms_from_float(GLOBAL const float *from) { return TO_INTEGERS(load(from)); }
#else
#define TERMS_OF(integers) TO_FLOATS(integers)
#define INTEGERS_OF(terms) TO_INTEGERS(terms)
#define GREATER_TERM(a, b) maximum(a, b)
INLINE vterm terms_from_float(GLOBAL const float *from) { return load(from); }
#endif

INTEGER_LOADER(i8)
INTEGER_LOADER(u8)
INTEGER_LOADER(i16)
INTEGER_LOADER(u16)
INTEGER_LOADER(i32)
INTEGER_LOADER(u32)

// STORE_RESULT(to, value, row, column, count) stores the first `count` lanes of a `vresult`.
#if INTEGER_RESULT
typedef vint vresult;
#define RESULT_OF(terms) INTEGERS_OF(terms)
#define STORE_RESULT(to, value, row, column, count) store_integers(to, value, count)

INLINE void store_integers(GLOBAL RESULT *to, vint x, idx count) {
    const union {
        vint whole;
        i32 lane[LANES];
    } lanes = {x};
    if (count >= LANES) {
        UNROLLED for (int i = 0; i < LANES; i++) to[i] = (RESULT)lanes.lane[i];
    } else {
        for (int i = 0; i < count; i++) to[i] = (RESULT)lanes.lane[i];
    }
}
#else
typedef vfloat vresult;
#define RESULT_OF(terms) (terms)
#define STORE_RESULT(to, value, row, column, count) store_some(to, FORMULA(value, row, column), count)
#endif
