// Transforms the input's patches. See winograd.h.

#include "winograd.h"

INLINE void transform(const vfloat d[POINTS], vfloat t[POINTS]) {
#if OUTPUTS == 2
    t[0] = d[0] - d[2];
    t[1] = d[1] + d[2];
    t[2] = d[2] - d[1];
    t[3] = d[1] - d[3];
#else
    const vfloat even = d[4] - 4.0f * d[2], odd = d[3] - 4.0f * d[1];
    const vfloat far_even = d[4] - d[2], far_odd = d[3] - d[1];
    t[0] = 4.0f * (d[0] - d[2]) + far_even;
    t[1] = even + odd;
    t[2] = even - odd;
    t[3] = far_even + 2.0f * far_odd;
    t[4] = far_even - 2.0f * far_odd;
    t[5] = (d[5] - d[3]) - 4.0f * far_odd;
#endif
}

KERNEL void winograd_input(idx task, GLOBAL const float *restrict x, GLOBAL const float *restrict zeros,
                           GLOBAL float *restrict y, Window window, idx channels, idx patches, idx point_stride,
                           idx patch_stride, idx pixel_stride, idx block_patches) {
    for (idx patch = task * block_patches; patch < MIN((task + 1) * block_patches, patches); patch++) {
        const Pixel corner = patch_corner(window, patch);
        GLOBAL const float *cells[POINTS][POINTS];
        for (int i = 0; i < POINTS; i++)
            for (int j = 0; j < POINTS; j++) {
                const Pixel at = {corner.batch, 0, tap_position(window + 1, corner.y, i),
                                  tap_position(window + 2, corner.x, j)};
                const int valid = inside(window + 1, at.y) && inside(window + 2, at.x);
                cells[i][j] = valid ? x + pixel_number(window, at) * pixel_stride : zeros;
            }
        for (idx channel = 0; channel < channels; channel += LANES) {
            vfloat lines[POINTS][POINTS], d[POINTS], t[POINTS];
            for (int i = 0; i < POINTS; i++) {
                EACH(j, POINTS) d[j] = load(cells[i][j] + channel);
                transform(d, t);
                EACH(j, POINTS) lines[j][i] = t[j];
            }
            for (int j = 0; j < POINTS; j++) {
                transform(lines[j], t);
                EACH(i, POINTS) store(y + (i * POINTS + j) * point_stride + patch * patch_stride + channel, t[i]);
            }
        }
    }
}
