// Copies an image with a border of `fill` around it. In the window, `output` is an axis's size with its borders.
//
// `steps` are the input's, for its five axes. DENSE_LINES says that a line of it is contiguous. With FLIP,
// the elements are bytes whose top bit is flipped on the way.

#include "window.h"

typedef GLOBAL const idx *Steps;

#if FLIP
#define COPIED(x) ((x) ^ 128)
#else
#define COPIED(x) (x)
#endif

KERNEL void pad(idx task, GLOBAL const ELEMENT *restrict x, GLOBAL const ELEMENT *restrict fill,
                GLOBAL ELEMENT *restrict y, Window window, Steps steps, idx channels, idx lines, idx block_lines) {
    const idx length = window[2].output * channels, front = window[2].before * channels, width = window[2].size;
    const idx pixel_step = steps[3], channel_step = steps[4];
    const ELEMENT border = COPIED(*fill);
    Pixel at = output_pixel(window, task * block_lines * window[2].output);

    for (idx line = task * block_lines; line < MIN((task + 1) * block_lines, lines); line++) {
        GLOBAL ELEMENT *restrict out = y + line * length;
        const Pixel from = first_tap(window, at);
        const int real = inside(window, from.z) && inside(window + 1, from.y);
        for (idx i = 0; i < (real ? front : length); i++) out[i] = border;
        if (real) {
            GLOBAL const ELEMENT *restrict in = x + from.batch * steps[0] + from.z * steps[1] + from.y * steps[2];
#if DENSE_LINES
            for (idx i = 0; i < width * channels; i++) out[front + i] = COPIED(in[i]);
#else
            for (idx c = 0; c < channels; c++)
                for (idx i = 0; i < width; i++)
                    out[front + i * channels + c] = COPIED(in[i * pixel_step + c * channel_step]);
#endif
            for (idx i = front + width * channels; i < length; i++) out[i] = border;
        }
        at.x = window[2].output - 1;
        at = next_pixel(window, at);
    }
}
