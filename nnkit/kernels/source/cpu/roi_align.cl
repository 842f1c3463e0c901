// RoiAlign of x[image][height][width][channel] into y[region][bin row][bin column][channel], with the arithmetic of
// `ops/nn/grid_sample.py`. A task takes `block_bins` bins. With LARGEST the greatest weighted cell wins.
//
// Adding zero to a product rounds it. A compiler could otherwise fuse it with the sum after it, and move a sample
// across the image's edge.

#include "indices.h"
#include "math.h"

// A region along one axis.
typedef struct {
    float start, step, samples;  // `step` is the size of a bin, which has so many samples
    int is_finite;
} Side;

INLINE Side side_of(GLOBAL const float *corners, float scale, idx aligned, idx bins, idx sampling_ratio) {
    const float offset = aligned ? 0.5f : 0.0f;
    const float start = (corners[0] * scale + 0.0f) - offset, end = (corners[2] * scale + 0.0f) - offset;
    const float extent = !aligned && end - start < 1.0f ? 1.0f : end - start, step = extent / (float)bins;
    const int is_finite = start * 0.0f + end * 0.0f + extent * 0.0f == 0.0f;
#ifdef __OPENCL_VERSION__
    const float fitting = ceil(step);
#else
    const float fitting = __builtin_ceilf(step);
#endif
    const Side side = {start, step, sampling_ratio ? (float)sampling_ratio : fitting, is_finite};
    return side;
}

// The two cells that a sample reads along one axis. Their weights are 0 if it lies outside the image.
typedef struct {
    idx cell[2];
    float weight[2];
} Taps;

INLINE Taps taps_of(Side side, idx bin, idx sample, idx size) {
    const float at = side.start + ((float)bin * side.step + 0.0f) + ((float)sample + 0.5f) * side.step / side.samples;
    const float counts = at >= -1.0f && at <= (float)size, within = at > 0.0f ? MIN(at, (float)(size - 1)) : 0.0f;
    const idx low = MIN((idx)within, size - 1);
    const float past = within - (float)low;
    const Taps taps = {{low, MIN(low + 1, size - 1)}, {(1.0f - past) * counts, past * counts}};
    return taps;
}

#define VECTORS 4  // of channels, that share the work of placing a sample
#define EACH_VECTOR(v) UNROLLED for (int v = 0; v < VECTORS; v++)
#define COMBINE(a, b) (LARGEST ? maximum(a, b) : (a) + (b))
#define START splat(LARGEST ? -INFINITY : 0.0f)

INLINE void add_sample(vfloat totals[VECTORS], GLOBAL const float *pixels, Taps rows, Taps columns, idx width,
                       idx channels) {
    UNROLLED for (int k = 0; k < 4; k++) {
        GLOBAL const float *cell = pixels + (rows.cell[k / 2] * width + columns.cell[k % 2]) * channels;
        const float weight = rows.weight[k / 2] * columns.weight[k % 2];
        EACH_VECTOR(v) totals[v] = COMBINE(totals[v], load(cell + v * LANES) * weight);
    }
}

KERNEL void roi_align(idx task, GLOBAL const float *restrict x, GLOBAL const float *restrict regions,
                      GLOBAL const INDEX *restrict images, GLOBAL float *restrict y, GLOBAL i64 *bad_image,
                      GLOBAL i64 *not_finite, GLOBAL i64 *too_large, Sizes batch, idx height, idx width, idx channels,
                      idx bin_rows, idx bin_columns, float scale, idx aligned, idx sampling_ratio, float max_samples,
                      idx bins, idx block_bins) {
    for (idx bin = task * block_bins; bin < MIN((task + 1) * block_bins, bins); bin++) {
        const idx region = bin / bin_columns / bin_rows, row = bin / bin_columns % bin_rows, column = bin % bin_columns;
        const idx image = slice_number(0, images + region, batch, 1, 0, bad_image);
        const Side down = side_of(regions + 4 * region + 1, scale, aligned, bin_rows, sampling_ratio);
        const Side across = side_of(regions + 4 * region, scale, aligned, bin_columns, sampling_ratio);
        const float samples = down.samples >= 1.0f && across.samples >= 1.0f ? down.samples * across.samples : 0.0f;
        const int is_finite = down.is_finite && across.is_finite, fits = samples <= max_samples;
        if (!is_finite) not_finite[0] = 1;
        if (!fits) too_large[0] = 1;

        const int is_empty = image < 0 || !is_finite || !fits || samples == 0.0f;
        const idx samples_down = is_empty ? 0 : (idx)down.samples, samples_across = is_empty ? 0 : (idx)across.samples;

        for (idx channel = 0; channel < channels; channel += VECTORS * LANES) {
            vfloat totals[VECTORS], line[VECTORS];  // a sum of lines rounds less than one long sum
            EACH_VECTOR(v) totals[v] = is_empty ? splat(0.0f) : START;
            for (idx i = 0; i < samples_down; i++) {
                const Taps rows = taps_of(down, row, i, height);
                EACH_VECTOR(v) line[v] = START;
                for (idx j = 0; j < samples_across; j++) {
                    const Taps columns = taps_of(across, column, j, width);
                    add_sample(line, x + image * height * width * channels + channel, rows, columns, width, channels);
                }
                EACH_VECTOR(v) totals[v] = COMBINE(totals[v], line[v]);
            }
            EACH_VECTOR(v) {
                const idx first = channel + v * LANES;
                const vfloat result = LARGEST || is_empty ? totals[v] : totals[v] / samples;
                if (first < channels) store_some(y + bin * channels + first, result, channels - first);
            }
        }
    }
}
