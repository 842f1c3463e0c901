// LiteRT's RESIZE_BILINEAR of x[image][height][width][channel], which holds 8-bit or 16-bit integers. With IN_FLOATS
// they are interpolated in float32, and otherwise in integers.
// `ops/quant/pool_resize.py` has the same arithmetic.
//
// Along each axis, two outputs lie gain / loss input cells apart. A task takes `block_lines` lines of the output.

#include "integers.h"

// Where an output lies between two input cells, as the share of the upper one.
typedef struct {
    idx lower, upper;
#if IN_FLOATS
    float share;
#else
    i32 share;
#endif
} Taps;

#define WITHIN(cell, size) MIN(MAX((idx)(cell), 0), (size) - 1)

#if IN_FLOATS
typedef float Stride;
INLINE Stride stride_of(idx gain, idx loss) { return (float)gain / (float)loss; }

// Adding zero rounds a product, which a compiler could otherwise fuse with the sum after it.
INLINE Taps taps_of(idx output, Stride stride, idx half_pixel, idx size) {
    const float offset = half_pixel ? 0.5f : 0.0f, place = (((float)output + offset) * stride + 0.0f) - offset;
    const idx cell = (idx)place, lower = WITHIN(cell, size);
    const Taps taps = {lower, WITHIN(cell + (place > (float)cell), size), place - (float)lower};
    return taps;
}

#define TERM(value, down, across) (TO_FLOATS(value) * (down) * (across) + 0.0f)

INLINE vint interpolate(vint top_left, vint top_right, vint low_left, vint low_right, float down, float across) {
    const float up = 1.0f - down, back = 1.0f - across;
    const vfloat left = TERM(top_left, up, back) + TERM(low_left, down, back);
    return TO_INTEGERS(left + TERM(top_right, up, across) + TERM(low_right, down, across) + 0.5f);
}
#else
#define BITS 10  // in the fraction of a place
#define UNIT (1 << BITS)

typedef idx Stride;
INLINE Stride stride_of(idx gain, idx loss) { return (UNIT * gain + loss / 2) / loss; }

INLINE Taps taps_of(idx output, Stride stride, idx half_pixel, idx size) {
    const idx place = output * stride + (half_pixel ? stride / 2 - UNIT / 2 : 0), lower = WITHIN(place >> BITS, size);
    const Taps taps = {lower, WITHIN((place + UNIT - 1) >> BITS, size), (i32)(place - UNIT * lower)};
    return taps;
}

// Ties go away from zero.
INLINE vint interpolate(vint top_left, vint top_right, vint low_left, vint low_right, i32 down, i32 across) {
    const vint top = top_left * UNIT + (top_right - top_left) * across;
    const vint low = low_left * UNIT + (low_right - low_left) * across, rise = low - top;
    if (sizeof(ELEMENT) == 1) {
        const vint total = top * UNIT + rise * down;
        return (total + (total >> 31) + UNIT * UNIT / 2) >> 2 * BITS;
    }
    // That total would take 36 bits. It is coarse * UNIT + fine.
    const vint fine = (rise & (UNIT - 1)) * down, coarse = top + (rise >> BITS) * down;
    const vint sign = (coarse + (fine >> BITS)) >> 31;
    return (coarse + ((fine + sign) >> BITS) + UNIT / 2) >> BITS;
}
#endif

KERNEL void stored_bilinear(idx task, GLOBAL const ELEMENT *restrict x, GLOBAL ELEMENT *restrict y, idx height,
                            idx width, idx new_height, idx new_width, idx channels, idx align_corners, idx half_pixel,
                            idx lines, idx block_lines) {
    const idx fewer_rows = align_corners && new_height > 1, fewer_columns = align_corners && new_width > 1;
    const Stride row_stride = stride_of(height - fewer_rows, new_height - fewer_rows);
    const Stride column_stride = stride_of(width - fewer_columns, new_width - fewer_columns);

    for (idx line = task * block_lines; line < MIN((task + 1) * block_lines, lines); line++) {
        const Taps down = taps_of(line % new_height, row_stride, half_pixel, height);
        GLOBAL const ELEMENT *image = x + line / new_height * height * width * channels;
        GLOBAL const ELEMENT *top = image + down.lower * width * channels, *low = image + down.upper * width * channels;
        GLOBAL ELEMENT *to = y + line * new_width * channels;
        for (idx column = 0; column < new_width; column++, to += channels) {
            const Taps across = taps_of(column, column_stride, half_pixel, width);
            for (idx channel = 0; channel < channels; channel += LANES) {
                const idx left = across.lower * channels + channel, right = across.upper * channels + channel;
                const vint value = interpolate(LOAD_LANES(ELEMENT, top + left), LOAD_LANES(ELEMENT, top + right),
                                               LOAD_LANES(ELEMENT, low + left), LOAD_LANES(ELEMENT, low + right),
                                               down.share, across.share);
                STORE_LANES(ELEMENT, to + channel, value, channels - channel);
            }
        }
    }
}
