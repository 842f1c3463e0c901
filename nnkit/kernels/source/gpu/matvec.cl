// y = a @ b where y has few rows or few columns, so that a tile would use nothing twice.
// A team sums each element of y. The arguments are as in product.cl.

#include "gpu/weights.h"

typedef Acc Partial;

#include "gpu/team.h"

KERNEL void matvec(idx task, LOCAL Shared *shared, GLOBAL const INPUT *a, GLOBAL const WEIGHT *b,
                   GLOBAL const float *scales, GLOBAL const float *zeros, GLOBAL RESULT *restrict y, Layout layout,
                   idx cells, idx rows, idx columns, idx k_size, idx block_size, idx blocks AND_OPERANDS) {
    EACH_TURN(turn) {
        const Cell cell = own_cell(task, turn, cells);
        const idx line = cell.number / columns, column = cell.number % columns, outer = line / rows, row = line % rows;
        SEEK_OPERANDS(layout, outer)
        const Strided out = locate(layout, OWN(0), outer), left = locate(layout, OWN(1), outer);
        const Weights right = {b, scales, zeros, locate(layout, OWN(2), outer), block_size, blocks};
        GLOBAL const INPUT *in = a + left.start + row * left.row;
        Acc sum = 0;
#if BITS
        for (idx at = MEMBER; at < blocks * block_words(right); at += TEAM) {
            const idx block = at / block_words(right), end = MIN((block + 1) * block_size, k_size);
            const idx k = block * block_size + at % block_words(right) * PER_WORD;
            const i32 word = b[column * right.at.column + at];
            const float zero = zero_of(right, block, column), scale = scale_of(right, block, column);
            UNROLLED for (int field = 0; field < PER_WORD; field++)
                if (k + field < end) sum += in[(k + field) * left.column] * ((code_in(word, field) - zero) * scale);
        }
#else
        for (idx k = MEMBER; k < k_size; k += TEAM)
            sum = MULTIPLY_ADD(sum, (Acc)in[k * left.column], weight_at(right, k, column));
#endif
        ACROSS_TEAM(sum, added)
        if (cell.valid && MEMBER == 0)
            y[out.start + row * out.row + column * out.column] = FUSED_EXPR(sum, row, column);
    }
}
