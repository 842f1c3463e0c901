// The functions that fused expressions call. All of them pass a NaN on, as NumPy does.

#include "fixed_point.h"
#include "fixed_point_lanes.h"
#include "narrow_floats.h"

// Integers give 0 when divided by 0, and the most negative one divided by -1 wraps.
#define DIVIDE(a, b) ((b) == 0 ? 0 : (b) < 0 && (b) == -1 ? -(u64)(a) : (a) / (b))
#define REMAINDER(a, b) ((b) == 0 || ((b) < 0 && (b) == -1) ? 0 : (a) % (b))
#define MODULO(a, b) (REMAINDER(a, b) + (REMAINDER(a, b) != 0 && ((a) < 0) != ((b) < 0) ? (b) : 0))

// A shift by a negative amount, or by the type's width or more, moves every bit out.
#define SHIFT_LEFT(a, n) ((u64)(n) < 8 * sizeof(a) ? (u64)(a) << (n) : 0)
#define SHIFT_RIGHT(a, n) ((u64)(n) < 8 * sizeof(a) ? (a) >> (n) : (a) < 0 ? -1 : 0)

// By squaring, and modulo 2^64. A `negative` power truncates to 0, but for the bases 1 and -1.
INLINE u64 whole_power(u64 base, u64 exponent, int negative) {
    if (negative && base != 1 && base != (u64)-1) return 0;
    u64 result = 1;
    for (; exponent; exponent >>= 1, base *= base) result *= exponent & 1 ? base : 1;
    return result;
}

// These two keep a NaN in x only.
#ifdef X86
INLINE vfloat at_least(vfloat x, vfloat bound) { return X86_BINARY(vfloat, "vmaxps", bound, x); }
INLINE vfloat at_most(vfloat x, vfloat bound) { return X86_BINARY(vfloat, "vminps", bound, x); }
#else
INLINE vfloat at_least(vfloat x, vfloat bound) { return pick(x < bound, bound, x); }
INLINE vfloat at_most(vfloat x, vfloat bound) { return pick(x > bound, bound, x); }
#endif

INLINE vfloat maximum(vfloat a, vfloat b) { return pick(b != b, b, at_least(a, b)); }
INLINE vfloat minimum(vfloat a, vfloat b) { return pick(b != b, b, at_most(a, b)); }
INLINE vfloat clamped(vfloat x, float low, float high) { return at_most(at_least(x, splat(low)), splat(high)); }
INLINE vfloat relu(vfloat x) { return at_least(x, splat(0.0f)); }
INLINE vfloat absolute(vfloat x) { return from_bits(bits_of(x) & 0x7fffffff); }
INLINE vfloat signum(vfloat x) { return pick(x > 0.0f, splat(1.0f), pick(x < 0.0f, splat(-1.0f), x)); }

// Adding the float just under 1/2 moves a tie, and nothing smaller, on to the next integer.
INLINE vfloat rounded_away(vfloat x) {
    const vfloat nudged = x + from_bits((bits_of(x) & ~0x7fffffff) | 0x3effffff);
    return LANEWISE(trunc, nudged);
}

// The remainder that has the sign of b, even where it is 0.
INLINE vfloat modulo(vfloat a, vfloat b) {
    const vfloat r = LANEWISE2(fmod, a, b);
    return pick(r == 0.0f, from_bits(bits_of(b) & ~0x7fffffff), pick((r < 0.0f) != (b < 0.0f), r + b, r));
}

// 2^n * e^r with |r| <= ln(2) / 2. Results below 2.5e-38 are 0, which keeps slow denormals away.
INLINE vfloat exponential(vfloat x) {
    const float lowest = -86.6f, shifter = 12582912.0f;  // adding 1.5 * 2^23 rounds to an integer
    const vfloat within = clamped(x, lowest, 89.0f), shifted = within * 1.44269504f + shifter, n = shifted - shifter;
    const vfloat r = within - n * 0.693359375f + n * 2.12194440e-4f;
    const vfloat tail = (((1.375177773e-3f * r + 8.368919710e-3f) * r + 4.166952823e-2f) * r + 1.666651843e-1f) * r;
    const vfloat half_power = from_bits(((bits_of(shifted) + 126) & 255) << 23);  // 2^128 itself is no float
    return pick(x < lowest, splat(0.0f), (((tail + 4.999998861e-1f) * r + 1.0f) * r + 1.0f) * 2.0f * half_power);
}

INLINE vfloat sigmoid(vfloat x) { return 1.0f / (1.0f + exponential(-x)); }

// An odd function's value, which is exactly -1 or 1 from `limit` on.
INLINE vfloat saturated(vfloat x, float limit, vfloat value) {
    return clamped(pick(absolute(x) >= limit, x, value), -1.0f, 1.0f);
}

// These two are minimax rational fits, with a relative error under 4e-7 in float32.
INLINE vfloat hyperbolic_tangent(vfloat x) {
    const vfloat s = x * x;
    const vfloat p = (((1.335471403e-8f * s + 2.060912461e-5f) * s + 3.495590888e-3f) * s + 1.338102803e-1f) * s + 1.0f;
    const vfloat q = (((7.776581094e-7f * s + 3.285639199e-4f) * s + 2.587699290e-2f) * s + 4.671434363e-1f) * s + 1.0f;
    return saturated(x, 9.0f, x * p / q);
}

INLINE vfloat error_function(vfloat x) {
    const vfloat s = x * x;
    const vfloat p = (((2.050087465e-6f * s + 2.848832065e-4f) * s + 3.765630375e-3f) * s + 5.274876561e-2f) * s;
    const vfloat q = (((3.809174200e-5f * s + 1.162539088e-3f) * s + 1.496924351e-2f) * s + 1.141092346e-1f) * s;
    return saturated(x, 3.92f, x * ((p + 1.904067546e-1f) * s + 1.128379146f) / ((q + 5.020763336e-1f) * s + 1.0f));
}
