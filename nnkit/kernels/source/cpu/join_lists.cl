// Joins lists that start `room` entries apart into one, in place and as one task. `counts` has their lengths.

KERNEL void join_lists(idx task, GLOBAL i64 *entries, GLOBAL const i64 *restrict counts, GLOBAL i64 *restrict total,
                       idx lists, idx room) {
    idx next = 0;
    for (idx list = 0; list < lists; list++)
        for (idx at = 0; at < counts[list]; at++) entries[next++] = entries[list * room + at];
    *total = next;
}
