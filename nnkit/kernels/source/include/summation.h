// Blocked summation. A long reduction is summed in pieces, and those in larger pieces, so that its
// rounding error grows slowly with its length. Each piece has four independent accumulators.

#define PIECE 64

// Sets `total` to TERM combined over `at`, from 0 up to `length` in steps of `step`.
#define REDUCE(Type, total, start, COMBINE, at, length, step, TERM)                                 \
    Type total = start;                                                                             \
    for (idx at = 0; at < (length);) {                                                              \
        Type large = start;                                                                         \
        for (int piece = 0; piece < PIECE && at < (length); piece++) {                              \
            const idx end = MIN(at + 2 * PIECE * (step), length);                                   \
            Type chains[4] = {start, start, start, start};                                          \
            while (at + 3 * (step) < end) {                                                         \
                UNROLLED for (int chain = 0; chain < 4; chain++, at += (step)) {                    \
                    const Type term = TERM;                                                         \
                    chains[chain] = COMBINE(chains[chain], term);                                   \
                }                                                                                   \
            }                                                                                       \
            ROLLED for (; at < end; at += (step)) {                                                 \
                const Type term = TERM;                                                             \
                chains[0] = COMBINE(chains[0], term);                                               \
            }                                                                                       \
            const Type front = COMBINE(chains[0], chains[1]), back = COMBINE(chains[2], chains[3]); \
            const Type small = COMBINE(front, back);                                                \
            large = COMBINE(large, small);                                                          \
        }                                                                                           \
        total = COMBINE(total, large);                                                              \
    }
