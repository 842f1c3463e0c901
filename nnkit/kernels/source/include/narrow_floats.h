// Narrow floats, held as their bits, so that no device needs support for them.

INLINE float from_half(u16 bits) {
    const u32 sign = (u32)(bits & 0x8000) << 16, rest = bits & 0x7fff;
    const u32 normal = (rest << 13) + (rest >= 0x7c00 ? 224u << 23 : 112u << 23);
    const u32 size = rest < 0x400 ? REINTERPRET(float, u32, (float)(i32)rest * 0x1p-24f) : normal;
    return REINTERPRET(u32, float, sign | size);
}

INLINE u16 to_half(float x) {
    const u32 bits = REINTERPRET(float, u32, x), rest = bits & 0x7fffffff;
    // Adding 0.5 leaves a tiny value's steps of 2^-24, rounded to even, in the low bits.
    const u32 tiny = REINTERPRET(float, u32, REINTERPRET(u32, float, rest) + 0.5f) - (126u << 23);
    const u32 normal = (rest - (112u << 23) + 0xfff + (rest >> 13 & 1)) >> 13;
    const u32 size = rest > 0x7f800000 ? 0x7e00 : rest >= 143u << 23 ? 0x7c00 : rest < 113u << 23 ? tiny : normal;
    return (u16)(bits >> 16 & 0x8000) | (u16)size;
}

INLINE float from_bfloat(u16 bits) { return REINTERPRET(u32, float, (u32)bits << 16); }

INLINE u16 to_bfloat(float x) {
    const u32 bits = REINTERPRET(float, u32, x);
    return (u16)(x != x ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

// Floats of a byte or less. `sign` is the sign bit's mask, and the other codes are magnitudes: the largest
// finite one, and what stands for an infinity and for a NaN. Where `nan` is `sign` there is no negative zero.
INLINE float from_minifloat(u32 code, int mantissa, u32 bias, u32 sign, u32 largest, u32 infinity, u32 nan) {
    const u32 rest = code & (sign - 1);
    const float step = REINTERPRET(u32, float, (128 - bias - mantissa) << 23);
    const u32 tiny = REINTERPRET(float, u32, (float)(i32)rest * step);
    const u32 finite = rest >> mantissa == 0 ? tiny : (rest << (23 - mantissa)) + ((127 - bias) << 23);
    const u32 other = rest == infinity && infinity != nan ? 0x7f800000 : 0x7fc00000;
    const u32 size = rest > largest || (nan == sign && code == sign) ? other : finite;
    return REINTERPRET(u32, float, (code >= sign ? 0x80000000 : 0) | size);
}

// `overflow` is the code for whatever rounds past `largest`.
INLINE u8 to_minifloat(float x, int mantissa, u32 bias, u32 sign, u32 largest, u32 overflow, u32 nan) {
    const u32 bits = REINTERPRET(float, u32, x), rest = bits & 0x7fffffff, dropped = 23 - mantissa;
    const u32 shifter = (128 - bias + dropped) << 23;  // a float whose last bit is the smallest step
    const u32 tiny = REINTERPRET(float, u32, REINTERPRET(u32, float, rest) + REINTERPRET(u32, float, shifter));
    const u32 normal = (rest - ((127 - bias) << 23) + (1u << (dropped - 1)) - 1 + (rest >> dropped & 1)) >> dropped;
    const u32 rounded = rest < (128 - bias) << 23 ? tiny - shifter : normal;
    const u32 size = rest > 0x7f800000 ? nan : rounded > largest ? overflow : rounded;
    return (u8)(bits >> 31 && (size || nan != sign) ? sign | size : size);
}

// float8_e8m0fnu holds the powers of two from 2^-127 to 2^127, and a NaN.
INLINE float from_exponent(u8 code) {
    return REINTERPRET(u32, float, code == 0 ? 0x400000 : code == 255 ? 0x7fc00000 : (u32)code << 23);
}

// A fraction of `threshold` or more, out of 2^23, rounds up.
INLINE u8 to_exponent(float x, u32 threshold, int saturate) {
    const u32 rest = REINTERPRET(float, u32, x) & 0x7fffffff, least = 0x400000;
    const u32 fraction = rest >> 23 ? rest & 0x7fffff : 2 * (MAX(rest, least) - least);
    const u32 code = (rest >> 23) + (fraction >= threshold);
    return (u8)(rest > 0x7f800000 ? 255 : saturate ? MIN(code, 254) : rest < least ? 255 : MIN(code, 255));
}
