// For kernels that find STATISTICS totals of a line, one after another, and then rewrite the line.
//
// If the line is in parts, there is a launch for each total and then one to write. The first KNOWN totals
// are then in partials[row][column][total][part], and the launch ends once it has added the next.

typedef float Partial;

#include "gpu/line.h"

// Defines `name` as TERM combined over every position `at` of the line.
#define STATISTIC(number, name, start, COMBINE, TERM)                                                          \
    float name = start;                                                                                        \
    {                                                                                                          \
        GLOBAL float *found = partials + ((line.row * columns + line.column) * STATISTICS + (number)) * parts; \
        if ((number) < KNOWN) {                                                                                \
            for (idx part = MEMBER; part < parts; part += TEAM) name = COMBINE(name, found[part]);             \
        } else {                                                                                               \
            REDUCE(float, own, start, COMBINE, at, line.count, TEAM, TERM)                                     \
            name = own;                                                                                        \
        }                                                                                                      \
        ACROSS_TEAM(name, COMBINE)                                                                             \
        if (IN_PARTS && (number) == KNOWN) {                                                                   \
            if (cell.valid && MEMBER == 0) found[line.part] = name;                                            \
            continue;                                                                                          \
        }                                                                                                      \
    }

// The layout is [row][length] if there is ONE_COLUMN, and else [row and length][column].
#define STORE_RESULT(value, at)                                                      \
    {                                                                                \
        const idx r = ONE_COLUMN ? line.row : line.row * length + line.first + (at); \
        const idx c = ONE_COLUMN ? line.first + (at) : line.column;                  \
        y[out.start + r * out.row + c * out.column] = FUSED_EXPR(value, r, c);       \
    }
