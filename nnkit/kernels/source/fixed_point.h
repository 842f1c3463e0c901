// The integer arithmetic of quantised operators.

// x * multiplier * 2^(shift - 31), rounded twice as LiteRT's reference kernels do.
INLINE i32 rescale(i32 x, i32 multiplier, i32 shift) {
    const i32 right = MAX(-shift, 0);
    const i64 high = ((i64)(i32)((u32)x << MAX(shift, 0)) * multiplier + (1 << 30)) >> 31;
    const i64 size = ((high < 0 ? -high : high) + ((i64)1 << right >> 1)) >> right;
    return (i32)(high < 0 ? -size : size);
}
