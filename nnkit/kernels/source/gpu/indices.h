// Bounds-checked indexing, as in include/indices.h, where `idx` may be narrower than an index and many work-items may
// find a fault at once.

typedef GLOBAL const idx *Sizes;

// Of the work-items that find a fault, the first to raise the flag reports it.
INLINE void report(GLOBAL i64 *fault, i64 index, i64 size) {
    if (atomic_xchg((volatile GLOBAL int *)fault, 1) == 0) fault[1] = index, fault[2] = size;
}

#ifdef INDEX
// The number of the slice that an index addresses within `place`, or -1. That is reported unless `fault` is null.
INLINE idx slice_number(idx place, GLOBAL const INDEX *index, Sizes sizes, idx parts, idx negative, GLOBAL i64 *fault) {
    for (idx part = 0; part < parts; part++) {
        const i64 given = (i64)index[part], size = sizes[part];
        if (given >= size || given < (negative && (INDEX)-1 < 0 ? -size : 0)) {
            if (fault) report(fault, given, size);
            return -1;
        }
        place = place * sizes[part] + (idx)(given < 0 ? given + size : given);
    }
    return place;
}
#endif
