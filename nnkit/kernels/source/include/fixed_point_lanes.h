// The commonest functions of fixed_point.h, on vectors and with the same results.

#include "integers.h"

#if LANES >= 4
// The same bits as a vint, in half as many lanes.
#ifndef __OPENCL_VERSION__
typedef u64 vpairs __attribute__((vector_size(4 * LANES)));
typedef i64 vlong __attribute__((vector_size(4 * LANES)));
#elif LANES == 4
typedef ulong2 vpairs;
typedef long2 vlong;
#elif LANES == 8
typedef ulong4 vpairs;
typedef long4 vlong;
#else
typedef ulong8 vpairs;
typedef long8 vlong;
#endif

// The signed products of the pairs' low halves.
INLINE vpairs low_products(vpairs a, vpairs b) {
#if defined(X86)
    return X86_BINARY(vpairs, "vpmuldq", a, b);
#elif defined(ARM)
    vpairs x, y;
    __asm__("xtn %0.2s, %1.2d" : "=w"(x) : "w"(a));
    __asm__("xtn %0.2s, %1.2d" : "=w"(y) : "w"(b));
    __asm__("smull %0.2d, %1.2s, %2.2s" : "=w"(a) : "w"(x), "w"(y));
    return a;
#else
    const vlong x = REINTERPRET(vpairs, vlong, a << 32) >> 32, y = REINTERPRET(vpairs, vlong, b << 32) >> 32;
    return REINTERPRET(vlong, vpairs, x * y);
#endif
}

// (a * b + 2^30) >> places, for 31 or 32 places.
INLINE vint high_products(vint a, vint b, const int places) {
    const vpairs x = REINTERPRET(vint, vpairs, a), y = REINTERPRET(vint, vpairs, b);
    const u64 nudge = 1 << 30, low = 0xffffffff;
    const vpairs even = low_products(x, y) + nudge, odd = low_products(x >> 32, y >> 32) + nudge;
#if defined(X86) && LANES == 16
    if (places == 32) {
        vint high = (vint)odd;
        __asm__("vpshufd $0xf5, %1, %0%{%2%}" : "+v"(high) : "v"(even), "Yk"((u16)0x5555));
        return high;
    }
#elif defined(X86)
    vint high;
    __asm__("vpblendd $0xaa, %2, %1, %0" : "=x"(high) : "x"(even >> places), "x"(odd << (32 - places)));
    return high;
#endif
    return REINTERPRET(vpairs, vint, (even >> places & low) | (odd << (32 - places) & ~low));
}

// For 0 to 31 `times`.
INLINE vint rounding_shift_lanes(vint x, vint times) {
    const vint dropped = ~(splat_integer(-1) << times), rest = (x & dropped) + (x >> 31);
    return (x >> times) - ((dropped >> 1) - rest >> 31);
}

INLINE vint clamp_shift(vint places) { return min_i32(max_i32(places, splat_integer(0)), splat_integer(31)); }

INLINE vint rescale_lanes(vint x, vint multiplier, vint shift) {
    const vint high = high_products(x << clamp_shift(shift), multiplier & (shift >= -31), 31);
    return rounding_shift_lanes(high, clamp_shift(-shift));
}

INLINE vint shift_rounded_lanes(vint x, vint places) {
    const vint up = clamp_shift(places), doubled = x << up;
    const vint saturated = pick_integers(doubled >> up == x, doubled, x >> 31 ^ 0x7fffffff);
    return rounding_shift_lanes(saturated, clamp_shift(-places)) & (places >= -31);
}

// A float's exponent tells the highest bit. Clearing a bit below that keeps the float from rounding up past it.
INLINE vint leading_zeros_lanes(vint x) {
    const vint exponent = bits_of(TO_FLOATS(x & ~(x >> 8))) >> 23;
    return min_i32(127 + 31 - exponent, splat_integer(32)) & ~(x >> 31);
}

#if !defined(__OPENCL_VERSION__) || (defined(NATIVE_CPU) && defined(cl_khr_fp64))
#define HAS_DOUBLE_LANES
typedef double vdouble __attribute__((vector_size(8 * LANES)));
#define DOUBLES(x) __builtin_convertvector(x, vdouble)
#endif

// x / divisor, towards zero. The divisors are positive, except in the lanes that lie past the data.
INLINE vint quotient_lanes(vint x, vint divisor) {
    const vint positive = max_i32(divisor, splat_integer(1));
#ifdef HAS_DOUBLE_LANES
    return TO_INTEGERS(DOUBLES(x) / DOUBLES(positive));
#else
    return x / positive;
#endif
}

// `rescale_halves`, in real doubles where the device has them.
INLINE vint rescale_small(vint x, vint high, vint low, vint exponent) {
#ifdef HAS_DOUBLE_LANES
    const vdouble twice = (DOUBLES(high) * 0x1p-25 + DOUBLES(low) * 0x1p-52) * DOUBLES(from_bits(exponent + 127 << 23));
    const vint halves = TO_INTEGERS(DOUBLES(x) * twice);
    return (halves >> 1) + (halves & 1 & ~(halves >> 31));
#else
    union {
        vint vector;
        i32 lane[LANES];
    } y = {x}, h = {high}, l = {low}, e = {exponent};
    for (int i = 0; i < LANES; i++) y.lane[i] = rescale_halves(y.lane[i], h.lane[i], l.lane[i], e.lane[i]);
    return y.vector;
#endif
}
#endif
