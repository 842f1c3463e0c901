// The accumulator of a matmul or a sliding window, which is float or int32, and how its results are stored.
//
//   INPUT, WEIGHT   the types of the elements in memory
//   INTEGER_ACC     whether the accumulator is int32, which wraps, or float
//   INTEGER_RESULT  whether the epilogue is given integers
//   LONG_RESULT     whether those are int64
//   RESULT          the type of the output, which the epilogue makes
//
// A float accumulator can have an integer result. Its factors are then small integers, and at most
// EXACT_TERMS products go into one sum, so that it never rounds. In the same way, an int64 result
// comes from int32 sums of at most EXACT_TERMS products of int16 and int8.

#include "fused_expr.h"

#if INTEGER_ACC
typedef i32 Acc;
typedef vint vacc;
#define ACC_OF(integers) (integers)
#define INTEGERS_OF(sums) (sums)
#define ACC_MAX max_i32
INLINE vacc acc_from_float(GLOBAL const float *from) { return TO_INTEGERS(load(from)); }
#else
typedef float Acc;
typedef vfloat vacc;
#define ACC_OF(integers) TO_FLOATS(integers)
#define INTEGERS_OF(sums) TO_INTEGERS(sums)
#define ACC_MAX maximum
INLINE vacc acc_from_float(GLOBAL const float *from) { return load(from); }
#endif

#define splat_acc(x) ((Acc)(x) - (vacc)ZERO_LANES)

// LOAD_ACC(type, from) reads a vector of elements of any of the types above.
#define LOAD_ACC(type, from) TYPED(acc_from_, type)(from)
#define INTEGER_LOADER(type) \
    INLINE vacc acc_from_##type(GLOBAL const type *from) { return ACC_OF(load_##type(from)); }

INTEGER_LOADER(i8)
INTEGER_LOADER(u8)
INTEGER_LOADER(i16)
INTEGER_LOADER(u16)
INTEGER_LOADER(i32)
INTEGER_LOADER(u32)

#if LONG_RESULT
#include "int64_lanes.h"
typedef vint64 vresult;
// The largest sum is 2^31, which has wrapped, and the least is above -2^31. So one less fits int32.
#define RESULT_OF(sums) (TO_INT64((sums) - 1) + 1)

// sum + x * w, for lanes that hold int16 values.
INLINE vint multiply_add_16(vint sum, vint x, vint w) {
#if defined(X86) && defined(__AVX512VNNI__) && defined(__AVX512VL__)
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(x), "v"(w & 0xffff));
    return sum;
#elif defined(X86)
    return sum + X86_BINARY(vint, "vpmaddwd", x, w & 0xffff);
#else
    return sum + x * w;
#endif
}
#elif INTEGER_RESULT
typedef vint vresult;
#define RESULT_OF(sums) INTEGERS_OF(sums)
#else
typedef vfloat vresult;
#define RESULT_OF(sums) (sums)
#endif

// Applies the epilogue to a block of ROWS by VECTORS values, and stores its first `height` rows and `width` columns.
// VALUE and ROW are expressions in `r` and `v`: a value, and the number of its row in the output.
//
// The sums stay in registers only while all their indices are constants. So a short epilogue is unrolled
// (UNROLL_EPILOGUE). A long one would then take long to compile, and loops over a copy of the sums instead.
#define STORE_BLOCK(ROWS, VECTORS, VALUE, ROW, height, y, out, first, width)                                   \
    if (UNROLL_EPILOGUE && (MASKED_STORES || (width) >= VECTORS * LANES)) {                                    \
        UNROLLED for (int v = 0; v < VECTORS; v++) {                                                           \
            const idx column = (first) + v * LANES, count = MASKED_STORES ? (width) - v * LANES : LANES;       \
            if (count <= 0) break;                                                                             \
            HOIST_OPERANDS(column)                                                                             \
            UNROLLED for (int r = 0; r < ROWS; r++) {                                                          \
                STORE_ONE(y, out, VALUE, ROW);                                                                 \
                if (r + 1 >= (height)) break;                                                                  \
            }                                                                                                  \
        }                                                                                                      \
    } else {                                                                                                   \
        vresult done[VECTORS][ROWS];                                                                           \
        UNROLLED for (int v = 0; v < VECTORS; v++) UNROLLED for (int r = 0; r < ROWS; r++) done[v][r] = VALUE; \
        ROLLED for (idx v = 0; v < VECTORS && v * LANES < (width); v++) {                                      \
            const idx column = (first) + v * LANES, count = (width) - v * LANES;                               \
            HOIST_OPERANDS(column)                                                                             \
            ROLLED for (idx r = 0; r < (height); r++) STORE_ONE(y, out, done[v][r], ROW);                      \
        }                                                                                                      \
    }

#define STORE_ONE(y, out, value, number) \
    STORE_LANES(RESULT, y + out.start + (number) * out.row + column, HOISTED_FUSED_EXPR(value, number, column), count)
