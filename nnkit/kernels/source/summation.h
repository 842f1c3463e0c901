// Long reductions work in pieces, so that the rounding error of a sum grows slowly with its length.

#define PIECE 128

// Sets `total` to TERM combined over `at`, from 0 up to `length` in steps of `step`.
#define REDUCE(Type, total, start, COMBINE, at, length, step, TERM)                     \
    Type total = start;                                                                 \
    for (idx piece = 0; piece < (length); piece += PIECE * (step)) {                    \
        Type part = start;                                                              \
        for (idx at = piece; at < MIN(piece + PIECE * (step), length); at += (step)) {  \
            const Type term = TERM;                                                     \
            part = COMBINE(part, term);                                                 \
        }                                                                               \
        total = COMBINE(total, part);                                                   \
    }
