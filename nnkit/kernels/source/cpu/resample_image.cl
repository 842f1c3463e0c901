// resample.cl along two neighbouring axes at once, with TAPS taps on each. One tap has no weight.
//
// x is [block][height][width][column]. A task takes `block_lines` lines of the output.

#include "fused_expr.h"

#define EACH_TAP(k) UNROLLED for (int k = 0; k < TAPS; k++)

KERNEL void resample_image(idx task, GLOBAL const float *restrict x, GLOBAL const i32 *restrict down,
                           GLOBAL const i32 *restrict across, GLOBAL const float *restrict down_weights,
                           GLOBAL const float *restrict across_weights, GLOBAL float *restrict y, Layout layout,
                           idx height, idx width, idx new_height, idx new_width, idx columns, idx lines,
                           idx block_lines AND_OPERANDS) {
    SEEK_OPERANDS(layout, 0)
    const Strided out = locate(layout, OWN(0), 0);

    for (idx line = task * block_lines; line < MIN((task + 1) * block_lines, lines); line++) {
        const idx block = line / new_height, i = line % new_height;
        GLOBAL const float *sources[TAPS];
        vfloat shares[TAPS];
        EACH_TAP(k) sources[k] = x + (block * height + down[i * TAPS + k]) * width * columns;
        if (TAPS > 1) EACH_TAP(k) shares[k] = splat(down_weights[i * TAPS + k]);
        for (idx j = 0, row = line * new_width; j < new_width; j++, row++) {
            idx places[TAPS];
            vfloat parts[TAPS];
            EACH_TAP(l) places[l] = across[j * TAPS + l] * columns;
            if (TAPS > 1) EACH_TAP(l) parts[l] = splat(across_weights[j * TAPS + l]);
            for (idx column = 0; column < columns; column += LANES) {
                vfloat sum = TAPS > 1 ? splat(0.0f) : load(sources[0] + places[0] + column);
                if (TAPS > 1) EACH_TAP(k) {
                    vfloat along = splat(0.0f);
                    EACH_TAP(l) along += parts[l] * load(sources[k] + places[l] + column);
                    sum += shares[k] * along;
                }
                store_some(y + out.start + row * out.row + column, FUSED_EXPR(sum, row, column), columns - column);
            }
        }
    }
}
