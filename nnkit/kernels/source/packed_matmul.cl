// y = a @ b, where b stays packed: codes of BITS bits, with a scale and a zero point for each block of a column.
//
// `codes`, `scales` and `zeros` are in panels. A word of `codes` holds the next codes of one column, low bits first.
// A code under the bits of 2^23 reads as that much more than 2^23, so `zeros` holds 2^23 + the zero point.

#include "tile.h"

#define PER_WORD (32 / BITS)

KERNEL void packed_matmul(idx task, GLOBAL const float *restrict a, GLOBAL const float *restrict codes,
                          GLOBAL const float *restrict scales, GLOBAL const float *restrict zeros,
                          GLOBAL RESULT *restrict y, Layout layout, idx rows, idx columns, idx words,
                          idx block_words, idx block_rows AND_OPERANDS) {
    const Share share = share_of(task, rows, columns, block_rows);
    SEEK_OPERANDS(layout, share.outer)
    const Walk out = walk(layout, OWN(0), share.outer), left = walk(layout, OWN(1), share.outer);
    const idx blocks = (words + block_words - 1) / block_words;

    for (idx row = share.first_row; row < share.last_row; row += TILE_ROWS) {
        GLOBAL const float *lines[TILE_ROWS];
        EACH_ROW(r) lines[r] = a + left.start + MIN(row + r, rows - 1) * left.row;
        Tile sums;
        clear(&sums);
        for (idx block = 0; block < blocks; block++) {
            GLOBAL const float *scale = scales + (share.panel * blocks + block) * TILE_COLUMNS;
            GLOBAL const float *zero = zeros + (share.panel * blocks + block) * TILE_COLUMNS;
            for (idx word = block * block_words; word < MIN((block + 1) * block_words, words); word++) {
                GLOBAL const float *packed = codes + (share.panel * words + word) * TILE_COLUMNS;
                for (int field = 0; field < PER_WORD; field++) {
                    EACH_VECTOR(v) {
                        const vint code = bits_of(load(packed + v * LANES)) >> (field * BITS) & ((1 << BITS) - 1);
                        const vfloat steps = from_bits(code | 0x4b000000) - load(zero + v * LANES);
                        const vfloat weight = steps * load(scale + v * LANES);
                        EACH_ROW(r) sums.at[r][v] += splat(lines[r][word * PER_WORD + field]) * weight;
                    }
                }
            }
        }
        FINISH_TILE(sums, y, out, row, share, columns);
    }
}
