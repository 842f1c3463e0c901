// y = a @ b, where b stays packed: signed codes of BITS bits, with a scale for each block of a column, and with
// ZEROS a zero point too.
//
// `codes`, `scales` and `zeros` are in panels. A word of `codes` holds the next codes of one column, low bits first,
// and each block starts a new word.

#include "quads.h"
#include "tile.h"

#define PER_WORD (32 / BITS)

INLINE vfloat code_in(vfloat word, int field) {
    return TO_FLOATS((bits_of(word) << (32 - BITS - field * BITS)) >> (32 - BITS));
}

#if TILE_ROWS == 1
// One row sums its products with the bare codes, and the block's scale and zero point apply to that sum.
INLINE void add_block(Tile *sums, GLOBAL const float *lines[1], idx first, idx end, GLOBAL const float *words,
                      GLOBAL const float *scale, GLOBAL const float *zero) {
    GLOBAL const float *x = lines[0];
    vfloat even[TILE_VECTORS], odd[TILE_VECTORS];
    EACH_VECTOR(v) even[v] = odd[v] = splat(0.0f);
    idx k = first;
    for (; k + PER_WORD <= end; k += PER_WORD, words += TILE_COLUMNS) {
        UNROLLED for (int field = 0; field < PER_WORD; field += 2) EACH_VECTOR(v) {
            const vfloat word = load(words + v * LANES);
            even[v] += x[k + field] * code_in(word, field);
            odd[v] += x[k + field + 1] * code_in(word, field + 1);
        }
    }
    for (int field = 0; k + field < end; field++)
        EACH_VECTOR(v) even[v] += x[k + field] * code_in(load(words + v * LANES), field);
#if ZEROS
    vfloat partial = splat(0.0f);
    for (k = first; k < end; k += LANES) partial += first_lanes(load(x + k), end - k, 0.0f);
    const float total = lane_sum(partial);
    EACH_VECTOR(v) odd[v] -= total * load(zero + v * LANES);
#endif
    EACH_VECTOR(v) sums->at[0][v] += (even[v] + odd[v]) * load(scale + v * LANES);
}
#else
// Several rows share the work of making each weight, and have no registers to spare for the sums of a block.
INLINE void add_block(Tile *sums, GLOBAL const float *lines[TILE_ROWS], idx first, idx end, GLOBAL const float *words,
                      GLOBAL const float *scale, GLOBAL const float *zero) {
    for (idx k = first; k < end; words += TILE_COLUMNS) {
        const idx last = MIN(k + PER_WORD, end);
        for (int field = 0; k < last; field++, k++) {
            vfloat weights[TILE_VECTORS];
            EACH_VECTOR(v) {
                const vfloat code = code_in(load(words + v * LANES), field);
                weights[v] = (ZEROS ? code - load(zero + v * LANES) : code) * load(scale + v * LANES);
            }
            EACH_ROW(r) {
                const vfloat x = splat(lines[r][k]);
                EACH_VECTOR(v) sums->at[r][v] += x * weights[v];
            }
        }
    }
}
#endif

KERNEL void packed_matmul(idx task, GLOBAL const float *restrict a, GLOBAL const float *restrict codes,
                          GLOBAL const float *scales, GLOBAL const float *zeros, GLOBAL RESULT *restrict y,
                          Layout layout, idx rows, idx columns, idx k_size, idx block_size,
                          idx block_rows AND_OPERANDS) {
    const TaskRange range = task_range(task, rows, columns, block_rows);
    SEEK_OPERANDS(layout, range.outer)
    const Strided out = locate(layout, OWN(0), range.outer), left = locate(layout, OWN(1), range.outer);
    const idx blocks = (k_size + block_size - 1) / block_size, block_words = (block_size + PER_WORD - 1) / PER_WORD;

    for (idx row = range.first_row; row < range.last_row; row += TILE_ROWS) {
        GLOBAL const float *lines[TILE_ROWS];
        EACH_ROW(r) lines[r] = a + left.start + MIN(row + r, rows - 1) * left.row;
        Tile sums;
        clear(&sums);
        for (idx block = 0; block < blocks; block++) {
            const idx at = (range.panel * blocks + block) * TILE_COLUMNS, first = block * block_size;
            add_block(&sums, lines, first, MIN(first + block_size, k_size), codes + at * block_words, scales + at,
                      zeros + at);
        }
        STORE_TILE(sums, y, out, row + r, MIN(range.last_row - row, TILE_ROWS), range, columns)
    }
}
