// A task lists the positions of the elements that are not zero in one block of x, at the start of the same block of
// `positions`, and counts them. An element is zero if it has none of the bits in MASK, which leaves out a float's sign.

#define RUN 32  // elements that are skipped at once if all are zero

KERNEL void non_zero(idx task, GLOBAL const ELEMENT *restrict x, GLOBAL i64 *restrict positions,
                     GLOBAL i64 *restrict counts, idx size, idx room) {
    const idx start = task * room, end = MIN(start + room, size);
    idx next = start;
    for (idx first = start; first < end; first += RUN) {
        ELEMENT any = 0;
        for (int i = 0; i < RUN; i++) any |= x[first + i];  // which may read into the slack
        if (!(any & MASK)) continue;
        for (idx at = first; at < MIN(first + RUN, end); at++) {
            positions[next] = at;
            next += (x[at] & MASK) != 0;
        }
    }
    counts[task] = next - start;
}
