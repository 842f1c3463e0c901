// Attention with an online softmax, so that no matrix of scores is ever stored. A task takes TILE_QUERIES queries of
// one head, and TILE_COLUMNS columns of their results. It goes through the keys a block at a time.
//
// The work-items form a grid, ITEMS_ACROSS wide. Each has ITEM_QUERIES queries, and for those it computes ITEM_KEYS
// scores of a block, and then sums the whole block's values for its own columns.

#include "fused_expr.h"
#include "online_softmax.h"

#define ACROSS MIN(ITEMS_ACROSS, GROUP)
#define DOWN (GROUP / ACROSS)
#define ROWS (DOWN * ITEM_QUERIES)  // all the task's queries, unless the device has made the group smaller
#define KEYS (ACROSS * ITEM_KEYS)
#define ITEM_COLUMNS (TILE_COLUMNS / ACROSS)
#define SLAB MAX(16 * GROUP / ITEMS, 1)
#define OWN_ROW(r) (ITEM / ACROSS + (r) * DOWN)
#define OWN_COLUMN(c) (ITEM % ACROSS + (c) * ACROSS)

typedef struct {
    float q[SLAB][ROWS + 1], k[SLAB][KEYS + 1], weights[ROWS][KEYS + 1];  // odd lengths spread over the memory banks
    float peaks[ROWS][ACROSS];
} Shared;

// Copies SLAB columns of `count` rows into local memory, transposed. Past the matrix's ends there are zeros.
#define STAGE(to, from, at, top, count, rows, left)                                                          \
    for (int n = ITEM; n < SLAB * (count); n += GROUP) {                                                     \
        const idx row = (top) + n / SLAB, column = (left) + n % SLAB;                                        \
        const int valid = row < (rows) && column < head_size;                                                \
        to[n % SLAB][n / SLAB] = valid ? from[at.start + row * at.row + column * at.column] : 0.0f;          \
    }

KERNEL void attention(idx task, LOCAL Shared *shared, GLOBAL const float *q, GLOBAL const float *k,
                      GLOBAL const float *v, GLOBAL float *restrict y, Layout q_layout, Layout k_layout,
                      Layout v_layout, Layout y_layout, Layout layout, idx queries, idx keys, idx head_size,
                      idx columns, float scale, idx guard, idx skipped AND_OPERANDS) {
    task += skipped;  // which other launches take
    const idx across = (columns + TILE_COLUMNS - 1) / TILE_COLUMNS, down = (queries + TILE_QUERIES - 1) / TILE_QUERIES;
    const idx left = task % across * TILE_COLUMNS, head = task / across / down;
    const Strided of_q = locate(q_layout, 0, head), of_k = locate(k_layout, 0, head);
    const Strided of_v = locate(v_layout, 0, head), out = locate(y_layout, 0, head);
    SEEK_OPERANDS(layout, head)
#define VALUE(key, c) v[of_v.start + (key) * of_v.row + MIN(left + OWN_COLUMN(c), columns - 1) * of_v.column]

    for (int turn = 0; turn < TILE_QUERIES; turn += ROWS) {
        const idx top = task / across % down * TILE_QUERIES + turn;
        float peak[ITEM_QUERIES], total[ITEM_QUERIES], sums[ITEM_QUERIES][ITEM_COLUMNS];
        EACH(r, ITEM_QUERIES) {
            peak[r] = LOWEST, total[r] = 0.0f;
            EACH(c, ITEM_COLUMNS) sums[r][c] = 0.0f;
        }
        for (idx first = 0; first < keys; first += KEYS) {
            float scores[ITEM_QUERIES][ITEM_KEYS];
            EACH(r, ITEM_QUERIES) EACH(c, ITEM_KEYS) scores[r][c] = 0.0f;
            for (idx done = 0; done < head_size; done += SLAB) {
                STAGE(shared->q, q, of_q, top, ROWS, queries, done)
                STAGE(shared->k, k, of_k, first, KEYS, keys, done)
                WAIT_FOR_GROUP;
                for (int d = 0; d < MIN(SLAB, head_size - done); d++)
                    EACH(r, ITEM_QUERIES) EACH(c, ITEM_KEYS)
                        scores[r][c] += shared->q[d][OWN_ROW(r)] * shared->k[d][OWN_COLUMN(c)];
                WAIT_FOR_GROUP;
            }

            EACH(r, ITEM_QUERIES) {
                float highest = peak[r];
                EACH(c, ITEM_KEYS) {
                    const idx query = top + OWN_ROW(r), key = first + OWN_COLUMN(c);
                    const float scaled = scores[r][c] * scale;
                    scores[r][c] = query < queries && key < keys ? FUSED_EXPR(scaled, query, key) : -INFINITY;
                    highest = at_least(highest, scores[r][c]);
                }
                shared->peaks[OWN_ROW(r)][ITEM % ACROSS] = highest;
            }
            WAIT_FOR_GROUP;

            EACH(r, ITEM_QUERIES) {
                float highest = peak[r];
                for (int n = 0; n < ACROSS; n++) highest = at_least(highest, shared->peaks[OWN_ROW(r)][n]);
                EACH(c, ITEM_KEYS) shared->weights[OWN_ROW(r)][OWN_COLUMN(c)] = exponential(scores[r][c] - highest);
                const float kept = exponential(peak[r] - highest);
                peak[r] = highest, total[r] *= kept;
                EACH(c, ITEM_COLUMNS) sums[r][c] *= kept;
            }
            WAIT_FOR_GROUP;

            for (int key = 0; key < MIN(KEYS, keys - first); key++) {
                float values[ITEM_COLUMNS];
                EACH(c, ITEM_COLUMNS) values[c] = VALUE(first + key, c);
                EACH(r, ITEM_QUERIES) {
                    const float weight = shared->weights[OWN_ROW(r)][key];
                    total[r] += weight;
                    EACH(c, ITEM_COLUMNS) sums[r][c] += weight * values[c];
                }
            }
        }

        EACH(r, ITEM_QUERIES) EACH(c, ITEM_COLUMNS) {
            const idx query = top + OWN_ROW(r), column = left + OWN_COLUMN(c);
            if (query >= queries || column >= columns) continue;
            float result = sums[r][c] / total[r];
            if (is_guarded(guard, total[r])) {  // the weights are 0, but a value that is not finite still shows
                result = 0.0f;
                for (idx key = 0; key < keys; key++) result += VALUE(key, c) * 0.0f;
            }
            y[out.start + query * out.row + column * out.column] = result;
        }
    }
}
