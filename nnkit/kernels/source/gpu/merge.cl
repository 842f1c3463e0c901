// One pass of a stable merge sort of each line: every WAYS sorted runs become one. A task is an entry. It finds its
// place by a binary search of each of the other runs.
//
// A run stands for `span` of the line's `length` elements, and holds only the `kept` that have the least keys. A merged
// run holds `merged_kept`.

// How many of the sorted keys come before `key`, counting equal ones if they `win_ties`.
INLINE idx count_before(GLOBAL const KEY *keys, idx count, KEY key, int win_ties) {
    idx low = 0, high = count;
    while (low < high) {
        const idx middle = (low + high) / 2;
        if (keys[middle] < key || (win_ties && keys[middle] == key)) low = middle + 1;
        else high = middle;
    }
    return low;
}

KERNEL void merge(idx task, GLOBAL const KEY *restrict keys, GLOBAL const POSITION *restrict positions,
                  GLOBAL KEY *restrict merged_keys, GLOBAL POSITION *restrict merged_positions, idx length, idx span,
                  idx runs, idx kept, idx merged_kept) {
    const idx line = task / kept / runs, run = task / kept % runs, first = run / WAYS * WAYS;
    idx place = task % kept;
    if (place >= length - run * span) return;  // the last run may be short
    const KEY key = keys[task];
    for (idx other = first; other < MIN(first + WAYS, runs) && place < merged_kept; other++) {
        const idx count = MIN(kept, length - other * span);
        if (other != run) place += count_before(keys + (line * runs + other) * kept, count, key, other < run);
    }
    if (place >= merged_kept) return;
    const idx at = (line * ((runs + WAYS - 1) / WAYS) + run / WAYS) * merged_kept + place;
    merged_keys[at] = key, merged_positions[at] = positions[task];
}
