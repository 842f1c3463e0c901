// Bounds-checked indexing for gather and scatter.
//
// An index has `parts` numbers, for consecutive axes of the given `sizes`. One that is out of range
// addresses nothing, and leaves its value and its axis's size in `fault`.

typedef GLOBAL const idx *Sizes;

// The number of the slice that an index addresses within `place`, or -1 after reporting a fault.
INLINE idx slice_number(idx place, GLOBAL const INDEX *index, Sizes sizes, idx parts, idx negative, GLOBAL i64 *fault) {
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
