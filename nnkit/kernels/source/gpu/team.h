// Parallel reductions. A kernel's results are its cells, and a team of work-items computes each one.
//
//   ITEMS / TEAM_ITEMS   the cells of a task
//   ADJACENT             whether a team's members are neighbours, for data that is contiguous along the
//                        reduced axis. If not, the teams are neighbours, and so read neighbouring cells.
//   Partial              the type that the members combine, which the body defines first

#include "combine.h"

#define TEAM MIN(TEAM_ITEMS, GROUP)
#define TEAMS (GROUP / TEAM)
#define CELLS (ITEMS / TEAM_ITEMS)
#define MEMBER (ADJACENT ? ITEM % TEAM : ITEM / TEAMS)
#define APART (ADJACENT ? 1 : TEAMS)

typedef struct {
    Partial of[TEAM > 1 ? GROUP : 1];
} Shared;

typedef struct {
    idx number;
    int valid;  // a team past the end repeats the last cell, to meet every barrier, and stores nothing
} Cell;

#define EACH_TURN(turn) for (int turn = 0; turn < CELLS; turn += TEAMS)

INLINE Cell own_cell(idx task, int turn, idx cells) {
    const idx number = task * CELLS + turn + (ADJACENT ? ITEM / TEAM : ITEM % TEAMS);
    const Cell cell = {MIN(number, cells - 1), number < cells};
    return cell;
}

// Sets every member's `value` to all of theirs combined. The whole work-group must come here.
#if TEAM == 1
#define ACROSS_TEAM(value, COMBINE)
#else
#define ACROSS_TEAM(value, COMBINE)                                                         \
    shared->of[ITEM] = value;                                                               \
    WAIT_FOR_GROUP;                                                                         \
    for (int span = TEAM / 2; span > 0; span /= 2) {                                        \
        if (MEMBER < span) {                                                                \
            const Partial mine = shared->of[ITEM], other = shared->of[ITEM + span * APART]; \
            shared->of[ITEM] = COMBINE(mine, other);                                        \
        }                                                                                   \
        WAIT_FOR_GROUP;                                                                     \
    }                                                                                       \
    value = shared->of[ITEM - MEMBER * APART];                                              \
    WAIT_FOR_GROUP;
#endif
