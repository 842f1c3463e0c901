// What attention.cl computes, for too few queries to fill a vector, as in decoding. A task takes `block_rows` of
// all the heads' queries, one at a time. The rows of q, k and v are contiguous, and the scores are [query][key].

#include "attention.h"

#define KEY_BLOCK 256

typedef union {
    vfloat vector[KEY_BLOCK / LANES];
    float lane[KEY_BLOCK];
} ByKey;

INLINE float scaled_dot(GLOBAL const float *q, GLOBAL const float *k, idx head_size, float scale) {
    vfloat sums = splat(0.0f);
    idx d = 0;
    for (; d + LANES <= head_size; d += LANES) sums += load(q + d) * load(k + d);
    if (d < head_size) sums += first_lanes(load(q + d) * load(k + d), head_size - d, 0.0f);
    return lane_sum(sums) * scale;
}

KERNEL void attention_row(idx task, GLOBAL const float *restrict q, GLOBAL const float *restrict k,
                          GLOBAL const float *restrict v, GLOBAL float *restrict y, Layout q_layout, Layout k_layout,
                          Layout v_layout, Layout y_layout, Layout layout, idx queries, idx keys, idx head_size,
                          idx columns, float scale, idx guard, idx rows, idx block_rows AND_OPERANDS) {
    for (idx row = task * block_rows; row < MIN((task + 1) * block_rows, rows); row++) {
        const idx head = row / queries, query = row % queries;
        const Strided of_q = locate(q_layout, 0, head), of_k = locate(k_layout, 0, head);
        const Strided of_v = locate(v_layout, 0, head), out = locate(y_layout, 0, head);
        SEEK_OPERANDS(layout, head)
        GLOBAL const float *query_row = q + of_q.start + query * of_q.row;
        GLOBAL float *line = y + out.start + query * out.row;
        float peak = LOWEST, total = 0.0f;

        for (idx first = 0; first < keys; first += KEY_BLOCK) {
            const idx count = MIN(keys - first, KEY_BLOCK), vectors = (count + LANES - 1) / LANES;
            ByKey scores;
            scores.vector[vectors - 1] = splat(0.0f);
            for (idx key = 0; key < count; key++)
                scores.lane[key] = scaled_dot(query_row, k + of_k.start + (first + key) * of_k.row, head_size, scale);

            vfloat peaks = splat(peak), sums = splat(0.0f);
            for (idx c = 0; c < vectors; c++) {
                const vfloat masked = FUSED_EXPR(scores.vector[c], query, first + c * LANES);
                scores.vector[c] = first_lanes(masked, count - c * LANES, -INFINITY);
                peaks = at_least(peaks, scores.vector[c]);
            }
            float highest;
            ACROSS_LANES(highest, peaks, MAX);
            for (idx c = 0; c < vectors; c++) sums += scores.vector[c] = exp_nonpositive(scores.vector[c] - highest);
            const Lanes kept = {exp_nonpositive(splat(peak - highest))};
            peak = highest, total = total * kept.lane[0] + lane_sum(sums);
            const float gain = first + count < keys ? 1.0f : 1.0f / total;

            for (idx at = 0; at < columns; at += VALUE_COLUMNS) {
                GLOBAL const float *values = v + of_v.start + first * of_v.row + at;
                vfloat weighted[VALUE_VECTORS], done[VALUE_VECTORS];
                EACH(c, VALUE_VECTORS) weighted[c] = splat(0.0f);
                for (idx key = 0; key < count; key++, values += of_v.row)
                    EACH(c, VALUE_VECTORS) weighted[c] += scores.lane[key] * load(values + c * LANES);
                EACH(c, VALUE_VECTORS) done[c] = weighted[c];
                merge_line(line + at, done, columns - at, !first, kept.lane[0], gain);
            }
        }
        if (is_guarded(guard, total)) store_unweighted(line, v + of_v.start, of_v.row, keys, columns);
    }
}
