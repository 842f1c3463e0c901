// y[batch][block][i] is the slice of x[batch][block] that indices[batch][i] addresses.
//
// An index has `parts` numbers, for consecutive axes of the given `sizes`. One that is out of range
// reads nothing, and leaves its value and its axis's size in `fault`.

typedef GLOBAL const idx *Sizes;

KERNEL void gather(idx task, GLOBAL const ELEMENT *restrict x, GLOBAL const INDEX *restrict indices,
                   GLOBAL ELEMENT *restrict y, GLOBAL i64 *fault, Sizes sizes, idx parts, idx negative, idx blocks,
                   idx count, idx slice, idx rows, idx block_rows) {
    idx block = task * block_rows / count, i = task * block_rows % count;
    idx batch = block / blocks;

    for (idx row = task * block_rows; row < MIN((task + 1) * block_rows, rows); row++) {
        idx place = block;
        for (idx part = 0; part < parts; part++) {
            const idx index = (idx)indices[(batch * count + i) * parts + part], size = sizes[part];
            if (index >= size || index < (negative && (INDEX)-1 < 0 ? -size : 0)) {
                fault[0] = 1, fault[1] = index, fault[2] = size;
                return;
            }
            place = place * size + (index < 0 ? index + size : index);
        }
        for (idx at = 0; at < slice; at++) y[row * slice + at] = x[place * slice + at];
        if (++i == count) i = 0, batch = ++block / blocks;
    }
}
