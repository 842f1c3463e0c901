// Joins lists that start `room` entries apart into one. `counts` has their lengths, and `ends` the running total of
// those. A task is one entry, and one more stores the whole length.

KERNEL void join_lists(idx task, GLOBAL const i64 *restrict entries, GLOBAL const i64 *restrict counts,
                       GLOBAL const i64 *restrict ends, GLOBAL i64 *restrict joined, GLOBAL i64 *restrict total,
                       idx lists, idx room, idx size) {
    if (task == size) {
        *total = lists ? ends[lists - 1] : 0;
        return;
    }
    const idx list = task / room, at = task % room;
    if (at < counts[list]) joined[ends[list] - counts[list] + at] = entries[task];
}
