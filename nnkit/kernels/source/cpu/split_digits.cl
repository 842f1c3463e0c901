// Writes x[rows][k_size] as blocks of digits. See digits.h. A task takes `block_rows` rows, and zeros fill a row's
// last block.

#include "digits.h"
#include "integers.h"
#include "math.h"
#include "quads.h"

#define MIN_EXPONENT 23  // as float32 stores it; the unit is then the least normal number
#define NOT_FINITE 255

// The stored exponent of the largest magnitude. One that is just under a power of two counts as that power, since
// signed digits reach only 127 * 65793.
INLINE i32 top_exponent(GLOBAL const float *x, idx count) {
    union {
        vint vector;
        i32 lane[LANES];
    } tops = {splat_integer(0)};
    for (idx at = 0; at < count; at += LANES)
        tops.vector = max_i32(tops.vector, bits_of(absolute(first_lanes(load(x + at), count - at, 0.0f))));
    i32 top = 0;
    UNROLLED for (int i = 0; i < LANES; i++) top = MAX(top, tops.lane[i]);
    return top >> 23 == NOT_FINITE ? -1 : MAX((top + (1 << 17)) >> 23, MIN_EXPONENT);
}

// Adding the float just under 1/2 makes the conversion, which truncates, round.
INLINE vint nearest_integers(vfloat x) { return TO_INTEGERS(x + from_bits((bits_of(x) & ~0x7fffffff) | 0x3effffff)); }

KERNEL void split_digits(idx task, GLOBAL const float *restrict x, GLOBAL i8 *restrict y, idx rows, idx row_stride,
                         idx k_size, idx block_size, idx block_rows) {
    const idx blocks = (k_size + block_size - 1) / block_size;
    for (idx row = task * block_rows; row < MIN((task + 1) * block_rows, rows); row++) {
        for (idx block = 0; block < blocks; block++) {
            GLOBAL const float *from = x + row * row_stride + block * block_size;
            GLOBAL BlockHeader *header = (GLOBAL BlockHeader *)(y + (row * blocks + block) * block_bytes(block_size));
            GLOBAL i8 *digits = (GLOBAL i8 *)(header + 1);
            const idx count = MIN(k_size - block * block_size, block_size);
            const i32 exponent = top_exponent(from, count);
            const float gain = REINTERPRET(i32, float, (254 + 22 - MAX(exponent, MIN_EXPONENT)) << 23);
            vint lows = splat_integer(0), highs = lows;
            for (idx at = 0; at < block_size; at += LANES) {
                const vfloat values = at < count && exponent > 0 ? load(from + at) * gain : splat(0.0f);
                const vint units = nearest_integers(first_lanes(values, count - at, 0.0f));
                lows += units & 65535, highs += units >> 16;
                store_i8(digits + at, units, block_size - at);
                store_i8(digits + block_size + at, (units + 0x80) >> 8, block_size - at);
                store_i8(digits + 2 * block_size + at, (units + 0x8080) >> 16, block_size - at);
            }
            const float low = lane_sum(TO_FLOATS(lows)), high = lane_sum(TO_FLOATS(highs));
            header->unit = REINTERPRET(i32, float, exponent > 0 ? (exponent - 22) << 23 : 0x7fc00000);
            header->total = low + 65536.0f * high, header->low = (i32)low, header->high = (i32)high;
        }
    }
}
