// Softmax along contiguous rows, or its logarithm with LOGARITHMIC.

#include "math.h"
#include "quads.h"
#include "summation.h"

INLINE vfloat kept(GLOBAL float *to, vfloat x) {
    store(to, x);
    return x;
}

INLINE vfloat greater_of_two(GLOBAL const float *x) { return at_least(load(x), load(x + LANES)); }
INLINE vfloat below_one(vfloat x) { return pick(x < 1.0f, x, splat(0.0f)); }

KERNEL void softmax(idx task, GLOBAL const float *restrict x, GLOBAL float *restrict y, idx rows, idx columns,
                    idx block_rows) {
    for (idx row = task * block_rows; row < MIN((task + 1) * block_rows, rows); row++) {
        GLOBAL const float *in = x + row * columns;
        GLOBAL float *out = y + row * columns;
        const idx full = columns / LANES * LANES, rest = columns - full;

        // A NaN may be missed here, but it reaches every result through the sum.
        vfloat peaks = first_lanes(load(in + full), rest, -INFINITY);
        idx seen = 0;
        for (; seen + 4 * LANES <= full; seen += 4 * LANES)
            peaks = at_least(at_least(greater_of_two(in + seen), greater_of_two(in + seen + 2 * LANES)), peaks);
        for (; seen < full; seen += LANES) peaks = at_least(load(in + seen), peaks);
        float peak;
        ACROSS_LANES(peak, peaks, MAX);

        const vfloat tail = rest ? first_lanes(exponential(load(in + full) - peak), rest, 0.0f) : splat(0.0f);
        REDUCE(vfloat, sums, splat(0.0f), SUM, at, full, LANES, kept(out + at, exponential(load(in + at) - peak)))
        const float total = lane_sum(sums + tail);
#if LOGARITHMIC
        vfloat shift = splat(LOGARITHM(total));
        if (total < 1.5f) {  // the peak's own 1 swamps the other terms, so they are summed without it
            REDUCE(vfloat, others, splat(0.0f), SUM, at, full, LANES, below_one(load(out + at)))
            shift = LANEWISE(log1p, splat(lane_sum(others + below_one(tail))));
        }
        for (idx at = 0; at < columns; at += LANES) store_some(out + at, load(in + at) - peak - shift, columns - at);
#else
        const float scale = 1.0f / total;
        for (idx at = 0; at < full; at += LANES) store(out + at, load(out + at) * scale);
        if (rest) store_some(out + full, tail * scale, rest);
#endif
    }
}
