// y = softmax(fused_expr(scale * q @ k^T)) @ v. A task takes one head and QUERIES of its queries.
//
// The lanes of the scores run along the queries. So only q is transposed, k is read a number at a time through
// any strides, and the softmax never works across lanes. The expression sees the scores as [key][query].

#include "attention.h"

#define QUERIES (QUERY_VECTORS * LANES)
#define KEY_BLOCK 144  // whole tiles, of 6 or 8
#define HEAD_BLOCK 256

typedef union {
    vfloat vector[QUERY_VECTORS];
    Quad quad[QUERIES / 4];
    float lane[QUERIES];
} ByQuery;

INLINE void transpose_queries(ByQuery *to, GLOBAL const float *q, Strided in, idx queries, idx head_size, float scale) {
    for (idx group = 0; group < QUERIES / 4; group++) {
        GLOBAL const float *lines[4];
        EACH(i, 4) lines[i] = q + MIN(4 * group + i, queries - 1) * in.row;
        for (idx d = 0; d < head_size; d++)
            to[d].quad[group] = QUAD(lines[0][d], lines[1][d], lines[2][d], lines[3][d]) * scale;
    }
}

// The scores of a tile of keys, added to those that are there unless they are the `first`.
INLINE void score(ByQuery *scores, const ByQuery *q, GLOBAL const float *k, Strided in, idx keys, idx head_size,
                  int first) {
    GLOBAL const float *lines[TILE_KEYS];
    vfloat sums[TILE_KEYS][QUERY_VECTORS];
    EACH(r, TILE_KEYS) lines[r] = k + MIN(r, keys - 1) * in.row;
    EACH(r, TILE_KEYS) EACH(c, QUERY_VECTORS) sums[r][c] = splat(0.0f);
    for (idx d = 0, at = 0; d < head_size; d++, at += in.column) {
        vfloat across[QUERY_VECTORS];
        EACH(c, QUERY_VECTORS) across[c] = q[d].vector[c];
        EACH(r, TILE_KEYS) {
            const vfloat x = splat(lines[r][at]);
            EACH(c, QUERY_VECTORS) sums[r][c] += x * across[c];
        }
    }
    if (!first) EACH(r, TILE_KEYS) EACH(c, QUERY_VECTORS) sums[r][c] += scores[r].vector[c];
    EACH(r, TILE_KEYS) EACH(c, QUERY_VECTORS) scores[r].vector[c] = sums[r][c];
}

// The weighted sums of some columns of the values, for a tile of queries from `query` on.
INLINE void weigh(vfloat done[TILE_QUERIES][VALUE_VECTORS], const ByQuery *weights, idx query,
                  GLOBAL const float *values, idx stride, idx keys) {
    vfloat sums[TILE_QUERIES][VALUE_VECTORS];
    EACH(r, TILE_QUERIES) EACH(c, VALUE_VECTORS) sums[r][c] = splat(0.0f);
    for (idx key = 0; key < keys; key++, values += stride) {
        vfloat across[VALUE_VECTORS];
        EACH(c, VALUE_VECTORS) across[c] = load(values + c * LANES);
        EACH(r, TILE_QUERIES) {
            const vfloat weight = splat(weights[key].lane[query + r]);
            EACH(c, VALUE_VECTORS) sums[r][c] += weight * across[c];
        }
    }
    EACH(r, TILE_QUERIES) EACH(c, VALUE_VECTORS) done[r][c] = sums[r][c];
}

KERNEL void attention(idx task, GLOBAL const float *restrict q, GLOBAL const float *restrict k,
                      GLOBAL const float *restrict v, GLOBAL float *restrict y, Layout q_layout, Layout k_layout,
                      Layout v_layout, Layout y_layout, Layout layout, idx queries, idx keys, idx head_size,
                      idx columns, float scale, idx guard AND_OPERANDS) {
    const idx blocks = (queries + QUERIES - 1) / QUERIES, head = task / blocks;
    const idx first_query = task % blocks * QUERIES, own = MIN(queries - first_query, QUERIES);
    const Strided of_q = locate(q_layout, 0, head), of_k = locate(k_layout, 0, head);
    const Strided of_v = locate(v_layout, 0, head), out = locate(y_layout, 0, head);
    SEEK_OPERANDS(layout, head)
    q += of_q.start + first_query * of_q.row, k += of_k.start, v += of_v.start;
    y += out.start + first_query * out.row;

    ByQuery transposed[HEAD_BLOCK], scores[KEY_BLOCK], peak, total, kept, gain;
    EACH(c, QUERY_VECTORS) peak.vector[c] = splat(LOWEST), total.vector[c] = splat(0.0f);

    for (idx first = 0; first < keys; first += KEY_BLOCK) {
        const idx count = MIN(keys - first, KEY_BLOCK);
        for (idx d = 0; d < head_size; d += HEAD_BLOCK) {
            const idx part = MIN(head_size - d, HEAD_BLOCK);
            if (!first || head_size > HEAD_BLOCK) transpose_queries(transposed, q + d, of_q, own, part, scale);
            for (idx key = 0; key < count; key += TILE_KEYS)
                score(scores + key, transposed, k + (first + key) * of_k.row + d * of_k.column, of_k, count - key,
                      part, !d);
        }

        // A NaN may be missed here, but it reaches every result through the total.
        vfloat highest[QUERY_VECTORS], sum[QUERY_VECTORS];
        EACH(c, QUERY_VECTORS) highest[c] = peak.vector[c], sum[c] = splat(0.0f);
        for (idx key = 0; key < count; key++) EACH(c, QUERY_VECTORS) {
            const vfloat masked = FUSED_EXPR(scores[key].vector[c], first + key, first_query + c * LANES);
            scores[key].vector[c] = masked;
            highest[c] = at_least(highest[c], masked);
        }
        for (idx key = 0; key < count; key++)
            EACH(c, QUERY_VECTORS)
                sum[c] += scores[key].vector[c] = exp_nonpositive(scores[key].vector[c] - highest[c]);
        EACH(c, QUERY_VECTORS) {
            kept.vector[c] = exp_nonpositive(peak.vector[c] - highest[c]);
            peak.vector[c] = highest[c];
            total.vector[c] = total.vector[c] * kept.vector[c] + sum[c];
            gain.vector[c] = first + count < keys ? splat(1.0f) : 1.0f / total.vector[c];
        }

        for (idx at = 0; at < columns; at += VALUE_COLUMNS) {
            for (idx query = 0; query < own; query += TILE_QUERIES) {
                vfloat done[TILE_QUERIES][VALUE_VECTORS];
                weigh(done, scores, query, v + first * of_v.row + at, of_v.row, count);
                for (idx r = query; r < MIN(query + TILE_QUERIES, own); r++)
                    merge_line(y + r * out.row + at, done[r - query], columns - at, !first, kept.lane[r], gain.lane[r]);
            }
        }
    }
    for (idx query = 0; guard && query < own; query++)
        if (is_guarded(guard, total.lane[query])) store_unweighted(y + query * out.row, v, of_v.row, keys, columns);
}
