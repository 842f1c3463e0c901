// The integer arithmetic of quantised operators. It rounds as LiteRT's reference kernels do.

INLINE i32 shift_down(i32 x, i32 places) { return x >> places; }

// x / 2^times, with ties away from zero.
INLINE i32 rounding_shift(i32 x, i32 times) {
    const u32 size = x < 0 ? 0 - (u32)x : (u32)x, places = MIN(times, 31);
    const u32 rounded = times > 31 ? 0 : (size + (1u << places >> 1)) >> places;
    return (i32)(x < 0 ? 0 - rounded : rounded);
}

// x * 2^places: saturated upwards, and rounded downwards.
INLINE i32 shift_rounded(i32 x, i32 places) {
    const i64 doubled = (i64)x * ((i64)1 << MAX(places, 0)), largest = 0x7fffffff;
    return rounding_shift((i32)MIN(MAX(doubled, -largest - 1), largest), MAX(-places, 0));
}

// x * multiplier * 2^(shift - 31), rounded twice.
INLINE i32 rescale(i32 x, i32 multiplier, i32 shift) {
    const i64 product = (i64)(i32)((u32)x << MAX(shift, 0)) * multiplier + (1 << 30);
    return rounding_shift((i32)((u64)product >> 31), MAX(-shift, 0));
}

INLINE i32 high_product(i32 x, i32 multiplier) { return (i32)(((i64)x * multiplier + (1 << 30)) >> 32); }

// `rescale` for a 48-bit x: the multiplier keeps 16 bits, and the product is rounded once.
INLINE i32 rescale_long(i64 x, i32 multiplier, i32 shift) {
    const i64 product = x * MIN(((i64)multiplier + 0x8000) >> 16, 0x7fff);
    return (i32)(((product >> (14 - shift)) + 1) >> 1);
}

INLINE i32 leading_zeros(i32 x) {
    u32 rest = x;
    i32 count = 32;
    UNROLLED for (int half_width = 16; half_width > 0; half_width /= 2) {
        const i32 step = rest >> half_width ? half_width : 0;
        count -= step, rest >>= step;
    }
    return count - rest;
}

INLINE i32 bit_length(u64 x) { return x >> 32 ? 64 - leading_zeros((i32)(x >> 32)) : 32 - leading_zeros((i32)x); }

// round(x * mantissa * 2^(exponent - 53)) as doubles give it, with none used. It saturates at 2^30.
//
// Rounding the 128-bit product to 53 bits matters only where that lifts it to a tie, and adding half of
// its last place does the same.
INLINE i32 rescale_double(i64 x, i64 mantissa, i32 exponent) {
    const u64 size = x < 0 ? 0 - (u64)x : (u64)x, mask = 0xffffffff;
    const u64 a = size >> 32, b = size & mask, c = (u64)mantissa >> 32, d = (u64)mantissa & mask;
    const u64 middle = a * d + (b * d >> 32), other = b * c + (middle & mask);
    u64 high = a * c + (middle >> 32) + (other >> 32), low = size * (u64)mantissa;
    const i32 length = high ? 64 + bit_length(high) : bit_length(low), places = 52 - exponent;
    const u64 half_place = length > 53 ? (u64)1 << (length - 54) : 0;
    low += half_place, high += low < half_place;
    const u64 halves = places >= 64 ? high >> (places - 64) : high << (64 - places) | low >> places;
    const i32 rounded = length - places > 31 ? 1 << 30 : (i32)((halves + 1) >> 1);
    return x < 0 ? -rounded : rounded;
}

// The same for a factor under 1/2, whose mantissa is high * 2^27 + low.
INLINE i32 rescale_halves(i32 x, i32 high, i32 low, i32 exponent) {
    return rescale_double(x, (i64)high << 27 | low, exponent);
}
