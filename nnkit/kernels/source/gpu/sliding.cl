// Windows that keep channels apart: depthwise convolution and pooling. A cell is one channel of one output
// pixel, so neighbouring teams read neighbouring channels. A team's members share the last axis's taps.
//
// If WEIGHTED, there are weights[tap][channel], and `repeats` output channels for each of the input's.
// If not, the taps are combined by COMBINE, from START.

#include "fused_expr.h"
#include "gpu/accumulator.h"
#include "window.h"

typedef Acc Partial;

#include "gpu/team.h"

KERNEL void sliding(idx task, LOCAL Shared *shared, GLOBAL const INPUT *x, GLOBAL const WEIGHT *weights,
                    GLOBAL RESULT *restrict y, Layout layout, Window window, idx cells, idx channels,
                    idx repeats AND_OPERANDS) {
    SEEK_OPERANDS(layout, 0)
    EACH_TURN(turn) {
        const Cell cell = own_cell(task, turn, cells);
        const idx row = cell.number / channels, channel = cell.number % channels, pitch = channels / repeats;
        const Pixel at = output_pixel(window, row);
        Acc sum = START;
        for (idx kz = 0; kz < window[0].taps; kz++)
            for (idx ky = 0; ky < window[1].taps; ky++) {
                const Pixel line = {at.batch, tap_position(window, at.z, kz), tap_position(window + 1, at.y, ky), 0};
                if (!inside(window, line.z) || !inside(window + 1, line.y)) continue;
                GLOBAL const INPUT *in = x + pixel_number(window, line) * pitch + channel / repeats;
                const idx first_tap = (kz * window[1].taps + ky) * window[2].taps;
                for (idx kx = MEMBER; kx < window[2].taps; kx += TEAM) {
                    const idx column = tap_position(window + 2, at.x, kx);
                    if (!inside(window + 2, column)) continue;
                    const Acc seen = (Acc)in[column * pitch];
                    sum = WEIGHTED ? MULTIPLY_ADD(sum, seen, (Acc)weights[(first_tap + kx) * channels + channel])
                                   : COMBINE(sum, seen);
                }
            }
        ACROSS_TEAM(sum, COMBINE)
        if (cell.valid && MEMBER == 0) y[cell.number] = FUSED_EXPR(sum, row, channel);
    }
}
