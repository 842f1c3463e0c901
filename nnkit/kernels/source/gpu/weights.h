// The right side of a matmul: b[k][column] at any strides, or with BITS, signed codes that stay packed.
//
// Each column of codes is then a run of words, low bits first, with each block of codes in whole words.
// A block has a scale, and if there are ZERO_POINTS, one of those. Both are [column][block].

#include "fused_expr.h"
#include "gpu/accumulator.h"

typedef struct {
    GLOBAL const WEIGHT *data;
    GLOBAL const float *scales, *zeros;
    Strided at;
    idx block_size, blocks;
} Weights;

#if BITS
#define PER_WORD (32 / BITS)

INLINE idx block_words(Weights b) { return (b.block_size + PER_WORD - 1) / PER_WORD; }
INLINE float scale_of(Weights b, idx block, idx column) { return b.scales[column * b.blocks + block]; }
INLINE float zero_of(Weights b, idx block, idx column) { return ZERO_POINTS ? b.zeros[column * b.blocks + block] : 0; }

INLINE float code_in(i32 word, int field) {
    return (float)(as_int((u32)word << (32 - BITS - field * BITS)) >> (32 - BITS));
}

INLINE Acc weight_at(Weights b, idx k, idx column) {
    const idx block = k / b.block_size, within = k % b.block_size;
    const i32 word = b.data[column * b.at.column + block * block_words(b) + within / PER_WORD];
    return (code_in(word, within % PER_WORD) - zero_of(b, block, column)) * scale_of(b, block, column);
}
#else
INLINE Acc weight_at(Weights b, idx k, idx column) {
    return (Acc)b.data[b.at.start + k * b.at.row + column * b.at.column];
}
#endif
