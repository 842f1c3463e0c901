// Long reductions work in pieces of pieces, so that a sum's rounding error grows slowly with its length.

#define PIECE 64

// Sets `total` to TERM combined over `at`, from 0 up to `length` in steps of `step`.
#define REDUCE(Type, total, start, COMBINE, at, length, step, TERM)                              \
    Type total = start;                                                                          \
    for (idx at = 0; at < (length);) {                                                           \
        Type large = start;                                                                      \
        for (int piece = 0; piece < PIECE && at < (length); piece++) {                           \
            Type small = start;                                                                  \
            for (const idx end = MIN(at + PIECE * (step), length); at < end; at += (step)) {     \
                const Type term = TERM;                                                          \
                small = COMBINE(small, term);                                                    \
            }                                                                                    \
            large = COMBINE(large, small);                                                       \
        }                                                                                        \
        total = COMBINE(total, large);                                                           \
    }
