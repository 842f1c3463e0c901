// Vectors of LANES int64 values, each of which takes two registers. The sums of int16 layers need them.
//
// Nothing here compares two of them, which GCC would do one lane at a time.

#include "fixed_point.h"
#include "fixed_point_lanes.h"

#if !defined(__OPENCL_VERSION__) || defined(NATIVE_CPU)
#ifdef __OPENCL_VERSION__
typedef WIDE(long, LANES) vint64;
#else
typedef i64 vint64 __attribute__((vector_size(8 * LANES)));
#endif
typedef vint64 UnalignedInt64 __attribute__((aligned(8), may_alias));

#define TO_INT64(x) __builtin_convertvector(x, vint64)
INLINE vint64 load_i64(GLOBAL const i64 *from) { return *(GLOBAL const UnalignedInt64 *)from; }
INLINE void store_all_i64(GLOBAL i64 *to, vint64 x) { *(GLOBAL UnalignedInt64 *)to = x; }
#else
typedef WIDE(long, LANES) vint64;

#define TO_INT64(x) WIDE(convert_long, LANES)(x)
INLINE vint64 load_i64(GLOBAL const i64 *from) { return WIDE(vload, LANES)(0, from); }
INLINE void store_all_i64(GLOBAL i64 *to, vint64 x) { WIDE(vstore, LANES)(x, 0, to); }
#endif

typedef vint64 lanes_of_i64;
typedef union {
    vint64 vector;
    i64 lane[LANES];
} Int64Lanes;

INLINE vint64 splat_i64(i64 x) { return x - (vint64)ZERO_LANES; }

INLINE void store_i64(GLOBAL i64 *to, vint64 x, idx count) {
    if (count >= LANES) {
        store_all_i64(to, x);
        return;
    }
    const Int64Lanes lanes = {x};
    for (int i = 0; i < count; i++) to[i] = lanes.lane[i];
}

// `rescale_long` of fixed_point.h.
INLINE vint rescale_long_lanes(vint64 x, vint multiplier, vint shift) {
    const vint short_multiplier = min_i32(((multiplier >> 15) + 1) >> 1, splat_integer(0x7fff));
    return TO_INTEGERS((((x * TO_INT64(short_multiplier)) >> TO_INT64(14 - shift)) + 1) >> 1);
}

// `rescale_double` of fixed_point.h, in real doubles where the device has them.
#ifdef HAS_DOUBLE_LANES
#define BITS_OF_DOUBLES(x) REINTERPRET(vdouble, vint64, x)
#define DOUBLES_OF_BITS(x) REINTERPRET(vint64, vdouble, x)

INLINE vdouble to_doubles(vint64 x) {
#if defined(X86) && !defined(__AVX512DQ__)  // no instruction converts 64 bits, so each half is converted
    const vdouble low = DOUBLES_OF_BITS((x & 0xffffffff) | 0x4330000000000000) - 0x1p52;
    return DOUBLES(TO_INTEGERS(x >> 32)) * 0x1p32 + low;
#else
    return DOUBLES(x);
#endif
}

INLINE vint rescale_double_lanes(vint64 x, vint64 mantissa, vint exponent) {
    const i64 magnitude = 0x7fffffffffffffff, limit = 0x41d0000000000000;  // the bits of 2^30
    // Just under 1/2: it moves a tie, and nothing smaller, on to the next integer.
    const i64 nudge = 0x3fdfffffffffffff;
    const vdouble factor = to_doubles(mantissa) * DOUBLES_OF_BITS(TO_INT64(exponent + (1023 - 53)) << 52);
    const vint64 product = BITS_OF_DOUBLES(to_doubles(x) * factor), excess = (product & magnitude) - limit;
    const vdouble within = DOUBLES_OF_BITS(product - (excess & ~(excess >> 63)));
    return TO_INTEGERS(within + DOUBLES_OF_BITS((product & ~magnitude) | nudge));
}
#else
INLINE vint rescale_double_lanes(vint64 x, vint64 mantissa, vint exponent) {
    const Int64Lanes sums = {x}, mantissas = {mantissa};
    union {
        vint vector;
        i32 lane[LANES];
    } y = {exponent};
    for (int i = 0; i < LANES; i++) y.lane[i] = rescale_double(sums.lane[i], mantissas.lane[i], y.lane[i]);
    return y.vector;
}
#endif
