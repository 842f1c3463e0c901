// Windows that keep channels apart: depthwise convolution and pooling.
//
// COMBINE(sum, x, weight) adds one tap to a sum that began as START. WEIGHTED says that there are
// weights, [tap][channel]. A task takes `block_runs` runs of RUN pixels along the last spatial axis.

#include "terms.h"
#include "window.h"

#define RUN 4
#define EACH_PIXEL(p) UNROLLED for (int p = 0; p < RUN; p++)

// One vector of channels for a run of pixels. Unless `checked`, no tap leaves the last axis.
INLINE void slide(vterm sums[RUN], GLOBAL const INPUT *x, GLOBAL const WEIGHT *weights, Window window, Pixel at,
                  idx channels, const int checked) {
    const Span across = window[2];
    EACH_PIXEL(p) sums[p] = splat_term(START);
    for (idx kz = 0; kz < window[0].taps; kz++)
        for (idx ky = 0; ky < window[1].taps; ky++) {
            const Pixel line = {at.batch, tapped(window, at.z, kz), tapped(window + 1, at.y, ky), 0};
            if (!inside(window, line.z) || !inside(window + 1, line.y)) continue;
            const idx line_start = pixel_number(window, line), first_tap = (kz * window[1].taps + ky) * across.taps;
            for (idx kx = 0; kx < across.taps; kx++) {
                const idx first = at.x * across.stride + kx * across.dilation - across.before;
                const vterm weight =
                    WEIGHTED ? LOAD_TERMS(WEIGHT, weights + (first_tap + kx) * channels) : splat_term(1);
                EACH_PIXEL(p) {
                    const idx column = first + p * across.stride;
                    if (checked && (u64)column >= (u64)across.size) continue;
                    const vterm seen = LOAD_TERMS(INPUT, x + (line_start + column) * channels);
                    sums[p] = COMBINE(sums[p], seen, weight);
                }
            }
        }
}

KERNEL void sliding(idx task, GLOBAL const INPUT *restrict x, GLOBAL const WEIGHT *restrict weights,
                    GLOBAL RESULT *restrict y, Layout layout, Window window, idx channels, idx runs,
                    idx block_runs AND_OPERANDS) {
    SEEK_OPERANDS(layout, 0)
    const Walk out = walk(layout, OWN(0), 0);
    const idx width = window[2].output, runs_in_line = (width + RUN - 1) / RUN, first_run = task * block_runs;
    idx row = first_run / runs_in_line * width + first_run % runs_in_line * RUN;
    Pixel at = output_pixel(window, row);

    for (idx run = first_run; run < MIN(first_run + block_runs, runs); run++) {
        const idx pixels = MIN(width - at.x, RUN);
        const int clear = tapped(window + 2, at.x, 0) >= 0 &&
                          tapped(window + 2, at.x + RUN - 1, window[2].taps - 1) < window[2].size;
        for (idx channel = 0; channel < channels; channel += LANES) {
            vterm sums[RUN];
            vresult done[RUN];
            if (clear)
                slide(sums, x + channel, weights + channel, window, at, channels, 0);
            else
                slide(sums, x + channel, weights + channel, window, at, channels, 1);
            EACH_PIXEL(p) done[p] = RESULT_OF(sums[p]);
            for (idx p = 0; p < pixels; p++)
                STORE_RESULT(y + out.start + (row + p) * out.row + channel, done[p], row + p, channel,
                             channels - channel);
        }
        row += pixels;
        at.x += pixels - 1;
        at = next_pixel(window, at);
    }
}
