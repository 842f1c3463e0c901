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
