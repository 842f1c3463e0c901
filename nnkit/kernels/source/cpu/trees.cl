// The scores of a tree ensemble: y[row][target] combines the votes of the leaves that a row reaches.
//
// Features are first made keys: integers in the order of the floats, with one above them all for NaN. So a test is
// one subtraction and one comparison, and is exact for doubles on a device that has none.
//
// A test has four words: the least key that passes, how far above it the greatest is, the feature, and the position of
// the test that follows a failure. The one that follows a pass comes right after that. A leaf fails and follows itself.
// So a step has no branch, and TOGETHER trees are walked at once, to hide the time that their loads take.

#include "doubles.h"

#if DOUBLES
typedef wide Total;
#define INFINITE_KEY 0x7FF0000000000000
typedef struct { i32 target; float weight, lost; } Vote;
#define WEIGHT(vote) ((wide)vote->weight + vote->lost)
#else
typedef float Total;
#define INFINITE_KEY 0x7F800000
typedef struct { i32 target; float weight; } Vote;
#define WEIGHT(vote) vote->weight
#endif

#define ROWS_AT_ONCE 128  // they share the trees that the processor's cache holds
#define BLIND_STEPS 20  // between looks at whether all leaves are reached, which cost more than a few idle steps
#define NO_VOTE REINTERPRET(i32, float, 0x7FC00000)
#define LESSER(total, weight) (total <= weight ? total : weight)
#define GREATER(total, weight) (total >= weight ? total : weight)

INLINE KEY key_of(KEY bits) {
    const KEY size = bits & ((KEY)-1 >> 1);
    return size > INFINITE_KEY ? INFINITE_KEY + 1 : size == bits ? size : -size;
}

// Moves each position in `at` down to its leaf, which is at most `depth` steps away.
INLINE void descend(GLOBAL const KEY *tests, GLOBAL const KEY *keys, KEY *at, i32 depth) {
    for (;; depth -= BLIND_STEPS) {
        for (i32 step = MIN(depth, BLIND_STEPS); step > 0; step--) {
            UNROLLED for (int tree = 0; tree < TOGETHER; tree++) {
                GLOBAL const KEY *test = tests + 4 * (idx)at[tree];
                at[tree] = test[3] + (keys[test[2]] - test[0] <= test[1]);
            }
        }
        if (depth <= BLIND_STEPS) return;
        KEY unfinished = 0;
        UNROLLED for (int tree = 0; tree < TOGETHER; tree++) unfinished |= tests[4 * (idx)at[tree] + 3] ^ at[tree];
        if (!unfinished) return;
    }
}

// The roots are the first tests. `spans` has the first vote of each test, and the end of its votes.
KERNEL void trees(idx task, GLOBAL const KEY *restrict x, GLOBAL KEY *restrict keys, GLOBAL const KEY *restrict tests,
                  GLOBAL const i32 *restrict depths, GLOBAL const i32 *restrict spans, GLOBAL const i32 *restrict votes,
                  GLOBAL KEY *restrict scratch, GLOBAL float *restrict y, idx rows, idx stride, idx features,
                  idx groups, idx targets, idx block_rows) {
    GLOBAL Total *totals = (GLOBAL Total *)scratch;
    const idx last = MIN((task + 1) * block_rows, rows);
    for (idx first = task * block_rows; first < last; first += ROWS_AT_ONCE) {
        const idx end = MIN(first + ROWS_AT_ONCE, last);
        for (idx row = first; row < end; row++)
            for (idx n = 0; n < features; n++) keys[row * features + n] = key_of(x[row * stride + n]);
        for (idx n = first * targets; n < end * targets; n++) totals[n] = IS_SUM ? 0.0f : NO_VOTE;

        for (idx group = 0; group < groups; group++) {
            for (idx row = first; row < end; row++) {
                KEY at[TOGETHER];
                UNROLLED for (int tree = 0; tree < TOGETHER; tree++) at[tree] = group * TOGETHER + tree;
                descend(tests, keys + row * features, at, depths[group]);
                UNROLLED for (int tree = 0; tree < TOGETHER; tree++) {
                    GLOBAL const i32 *span = spans + 2 * (idx)at[tree];
                    ROLLED for (idx n = span[0]; n < span[1]; n++) {
                        GLOBAL const Vote *vote = (GLOBAL const Vote *)votes + n;
                        GLOBAL Total *total = totals + row * targets + vote->target;
                        *total = COMBINE(*total, WEIGHT(vote));
                    }
                }
            }
        }
        for (idx n = first * targets; n < end * targets; n++)
            y[n] = IS_SUM || totals[n] == totals[n] ? totals[n] : 0.0f;
    }
}
