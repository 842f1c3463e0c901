// Transforms the products back into pixels, and applies the epilogue. See winograd.h.

#include "fused_expr.h"
#include "winograd.h"

INLINE void transform(const vfloat m[POINTS], vfloat t[OUTPUTS]) {
    const vfloat sum = m[1] + m[2], difference = m[1] - m[2];
#if OUTPUTS == 2
    t[0] = m[0] + sum;
    t[1] = difference - m[3];
#else
    const vfloat far_sum = m[3] + m[4], far_difference = m[3] - m[4];
    t[0] = m[0] + sum + far_sum;
    t[1] = difference + 2.0f * far_difference;
    t[2] = sum + 4.0f * far_sum;
    t[3] = difference + 8.0f * far_difference + m[5];
#endif
}

KERNEL void winograd_output(idx task, GLOBAL const float *restrict x, GLOBAL RESULT *restrict y, Layout layout,
                            Window window, idx channels, idx patches, idx point_stride, idx patch_stride,
                            idx block_patches AND_OPERANDS) {
    SEEK_OPERANDS(layout, 0)
    const Strided out = locate(layout, OWN(0), 0);
    const idx height = window[1].output, width = window[2].output;

    for (idx patch = task * block_patches; patch < MIN((task + 1) * block_patches, patches); patch++) {
        const Pixel corner = patch_corner(window, patch);
        for (idx channel = 0; channel < channels; channel += LANES) {
            vfloat lines[OUTPUTS][POINTS], m[POINTS], t[OUTPUTS];
            for (int j = 0; j < POINTS; j++) {
                EACH(i, POINTS) m[i] = load(x + (i * POINTS + j) * point_stride + patch * patch_stride + channel);
                transform(m, t);
                EACH(i, OUTPUTS) lines[i][j] = t[i];
            }
            HOIST_OPERANDS(channel)
            for (idx i = 0; i < MIN(height - corner.y, OUTPUTS); i++) {
                transform(lines[i], t);
                for (idx j = 0; j < MIN(width - corner.x, OUTPUTS); j++) {
                    const idx row = (corner.batch * height + corner.y + i) * width + corner.x + j;
                    STORE_LANES(RESULT, y + out.start + row * out.row + channel, HOISTED_FUSED_EXPR(t[j], row, channel),
                                channels - channel);
                }
            }
        }
    }
}
