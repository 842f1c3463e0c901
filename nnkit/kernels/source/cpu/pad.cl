// Copies an image with a border of `fill` around it. In the window, `output` is an axis's size with its borders.
//
// `strides` are the input's, for its five axes. DENSE_LINES says that a line of it is contiguous. With FLIP,
// the elements are bytes whose top bit is flipped on the way.

#include "window.h"

typedef GLOBAL const idx *Strides;

#if FLIP
#define COPIED(x) ((x) ^ 128)
#else
#define COPIED(x) (x)
#endif

KERNEL void pad(idx task, GLOBAL const ELEMENT *restrict x, GLOBAL const ELEMENT *restrict fill,
                GLOBAL ELEMENT *restrict y, Window window, Strides strides, idx channels, idx lines, idx block_lines) {
    const idx length = window[2].output * channels, front = window[2].before * channels, width = window[2].size;
    const idx pixel_stride = strides[3], channel_stride = strides[4];
    const ELEMENT border = COPIED(*fill);
    Pixel at = output_pixel(window, task * block_lines * window[2].output);

    for (idx line = task * block_lines; line < MIN((task + 1) * block_lines, lines); line++) {
        GLOBAL ELEMENT *restrict out = y + line * length;
        const Pixel from = first_tap(window, at);
        const int valid = inside(window, from.z) && inside(window + 1, from.y);
        for (idx i = 0; i < (valid ? front : length); i++) out[i] = border;
        if (valid) {
            GLOBAL const ELEMENT *restrict in = x + from.batch * strides[0] + from.z * strides[1] + from.y * strides[2];
#if DENSE_LINES
            for (idx i = 0; i < width * channels; i++) out[front + i] = COPIED(in[i]);
#else
            for (idx c = 0; c < channels; c++)
                for (idx i = 0; i < width; i++)
                    out[front + i * channels + c] = COPIED(in[i * pixel_stride + c * channel_stride]);
#endif
            for (idx i = front + width * channels; i < length; i++) out[i] = border;
        }
        at.x = window[2].output - 1;
        at = next_pixel(window, at);
    }
}
