// MaxPool of channels-last data, with the position of each window's first maximum, or of its first NaN.
//
// Positions count through the data as if it were channels-first. `steps` says how far they move along each spatial
// axis. A window that lies wholly in the padding gives LOWEST and -1. A task takes `block_pixels` output pixels.

#include "window.h"

typedef GLOBAL const idx *Steps;

KERNEL void max_pool_indices(idx task, GLOBAL const ELEMENT *restrict x, GLOBAL ELEMENT *restrict y,
                             GLOBAL i64 *restrict positions, Window window, Steps steps, idx channels, idx pixels,
                             idx block_pixels) {
    const idx plane = window[0].size * window[1].size * window[2].size;
    Pixel out = output_pixel(window, task * block_pixels);

    for (idx pixel = task * block_pixels; pixel < MIN((task + 1) * block_pixels, pixels); pixel++) {
        GLOBAL ELEMENT *best = y + pixel * channels;
        GLOBAL i64 *where = positions + pixel * channels;
        for (idx c = 0; c < channels; c++) best[c] = LOWEST, where[c] = -1;
        int is_first = 1;
        Pixel in = out;
#define EACH_TAP_INSIDE(axis, along)                                          \
    for (idx tap = 0; tap < window[axis].taps; tap++)                         \
        if (inside(window + axis, in.along = tap_position(window + axis, out.along, tap)))
        EACH_TAP_INSIDE(0, z) EACH_TAP_INSIDE(1, y) EACH_TAP_INSIDE(2, x) {
            GLOBAL const ELEMENT *seen = x + pixel_number(window, in) * channels;
            idx position = in.batch * channels * plane + in.z * steps[0] + in.y * steps[1] + in.x * steps[2];
            for (idx c = 0; c < channels; c++, position += plane) {
                const ELEMENT value = seen[c], so_far = best[c];
                const i64 earlier = where[c];
                const int wins = is_first | ((so_far == so_far) & !(value <= so_far));
                best[c] = wins ? value : so_far, where[c] = wins ? position : earlier;
            }
            is_first = 0;
        }
        out = next_pixel(window, out);
    }
}
