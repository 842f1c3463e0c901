// Windows that keep channels apart: depthwise convolution and pooling.
//
// A task takes `block_runs` runs of RUN pixels along the last spatial axis. From its first tap to its last,
// a run spans `reach` pixels.
//
//   COMBINE(sum, x, weight)  adds one tap to a sum that began as START
//   WEIGHTED                 there are weights, [tap][channel]
//   FILLED                   the padding reads `fill`. Otherwise it adds nothing.
//   TAPS, STRIDE             along the last axis, or 0 if they are left to run time. When they are known,
//                            each input is loaded once for all the pixels that need it.
//   VOLUME                   the first of the three spatial axes is in use

#include "accumulator.h"
#include "window.h"

#define EACH_PIXEL(p) UNROLLED for (int p = 0; p < RUN; p++)
#define WEIGHT_AT(tap) (WEIGHTED ? LOAD_ACC(WEIGHT, weights + (tap) * channels) : splat_acc(1))
#define INPUT_AT(column, from) (!checked || (u64)(column) < (u64)size ? LOAD_ACC(INPUT, from) : padding)

// One line of taps, for one vector of channels. `x` is at the column `first`, in a line of `size` pixels.
// Unless `checked`, no tap leaves the line.
INLINE void slide(vacc sums[RUN], GLOBAL const INPUT *x, GLOBAL const WEIGHT *weights, Span across, idx first,
                  idx size, idx pixel_stride, idx channels, vacc padding, const int checked) {
#if TAPS
    vacc w[TAPS];
    UNROLLED for (int k = 0; k < TAPS; k++) w[k] = WEIGHT_AT(k);
    UNROLLED for (int j = 0; j < (RUN - 1) * STRIDE + TAPS; j++, x += pixel_stride) {
        const vacc seen = INPUT_AT(first + j, x);
        EACH_PIXEL(p) {
            const int k = j - p * STRIDE;
            if (k >= 0 && k < TAPS) sums[p] = COMBINE(sums[p], seen, w[k]);
        }
    }
#else
    for (idx k = 0; k < across.taps; k++, first += across.dilation, x += across.dilation * pixel_stride) {
        const vacc weight = WEIGHT_AT(k);
        EACH_PIXEL(p) {
            const vacc seen = INPUT_AT(first + p * across.stride, x + p * across.stride * pixel_stride);
            sums[p] = COMBINE(sums[p], seen, weight);
        }
    }
#endif
}

KERNEL void sliding(idx task, GLOBAL const INPUT *restrict x, GLOBAL const WEIGHT *restrict weights,
                    GLOBAL const INPUT *restrict fill, GLOBAL RESULT *restrict y, Layout layout, Window window,
                    idx channels, idx pixel_stride, idx reach, idx runs, idx block_runs AND_OPERANDS) {
    SEEK_OPERANDS(layout, 0)
    const Strided out = locate(layout, OWN(0), 0);
    const Span deep = window[0], down = window[1], across = window[2];
    const idx line_stride = across.size * pixel_stride, plane_stride = down.size * line_stride;
    const idx runs_in_line = (across.output + RUN - 1) / RUN, first_run = task * block_runs;
    const vacc padding = FILLED ? splat_acc(*fill) : splat_acc(START);
    idx row = first_run / runs_in_line * across.output + first_run % runs_in_line * RUN;
    Pixel at = output_pixel(window, row);

    for (idx run = first_run; run < MIN(first_run + block_runs, runs); run++) {
        const idx pixels = MIN(across.output - at.x, RUN);
        const Pixel first = first_tap(window, at);
        const int clear = first.x >= 0 && first.x < across.size - reach;
        GLOBAL const INPUT *corner = x + pixel_number(window, first) * pixel_stride;
        for (idx channel = 0; channel < channels; channel += LANES) {
            vacc sums[RUN];
            EACH_PIXEL(p) sums[p] = splat_acc(START);
            GLOBAL const WEIGHT *taps = weights + channel;
            for (idx kz = 0, z = 0; kz < (VOLUME ? deep.taps : 1); kz++, z += deep.dilation) {
                GLOBAL const INPUT *line = corner + channel + z * plane_stride;
                const idx height = !VOLUME || (u64)(first.z + z) < (u64)deep.size ? down.size : 0;
                for (idx ky = 0, line_y = first.y; ky < down.taps; ky++, line_y += down.dilation) {
                    const int valid = (u64)line_y < (u64)height;
                    const idx size = valid ? across.size : 0;
                    if (valid && clear)
                        slide(sums, line, taps, across, 0, 0, pixel_stride, channels, padding, 0);
                    else if (valid || FILLED)
                        slide(sums, line, taps, across, first.x, size, pixel_stride, channels, padding, 1);
                    line += down.dilation * line_stride, taps += across.taps * channels;
                }
            }
            STORE_BLOCK(RUN, 1, RESULT_OF(sums[r]), row + r, pixels, y, out, channel, channels - channel)
        }
        row += pixels;
        at.x += pixels - 1;
        at = next_pixel(window, at);
    }
}
