// Combines updates[batch][i] into the slice of y[batch] that indices[batch][i] addresses.
//
// A cell is `width` columns of one batch's slices. It takes its updates in order, so equal indices
// neither race nor change the result from run to run. Indices and faults are as in gather.cl.

typedef GLOBAL const idx *Sizes;

#define REPLACE(a, b) (b)
#define PRODUCT(a, b) ((a) * (b))
#define GREATEST(a, b) ((a) > (b) || (a) != (a) ? (a) : (b))
#define LEAST(a, b) ((a) < (b) || (a) != (a) ? (a) : (b))

// The number of the slice that an index addresses within `place`, or -1 after reporting a fault.
INLINE idx addressed(idx place, GLOBAL const INDEX *index, Sizes sizes, idx parts, idx negative, GLOBAL i64 *fault) {
    const int counts_back = negative && (INDEX)-1 < 0;
    for (idx part = 0; part < parts; part++) {
        const idx given = (idx)index[part], at = given < 0 && counts_back ? given + sizes[part] : given;
        if (at < 0 || at >= sizes[part]) {
            fault[0] = 1, fault[1] = given, fault[2] = sizes[part];
            return -1;
        }
        place = place * sizes[part] + at;
    }
    return place;
}

KERNEL void scatter(idx task, GLOBAL const ELEMENT *restrict updates, GLOBAL const INDEX *restrict indices,
                    GLOBAL ELEMENT *restrict y, GLOBAL i64 *fault, Sizes sizes, idx parts, idx negative, idx count,
                    idx slice, idx width, idx cells, idx block_cells) {
    const idx across = (slice + width - 1) / width;
    for (idx cell = task * block_cells; cell < MIN((task + 1) * block_cells, cells); cell++) {
        const idx batch = cell / across, first = cell % across * width, end = MIN(first + width, slice);
        for (idx row = batch * count; row < (batch + 1) * count; row++) {
            const idx place = addressed(batch, indices + row * parts, sizes, parts, negative, fault);
            if (place < 0) return;
            GLOBAL ELEMENT *out = y + place * slice;
            for (idx at = first; at < end; at++) out[at] = COMBINE(out[at], updates[row * slice + at]);
        }
    }
}
