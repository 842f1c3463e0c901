// As cpu/gather.cl, with a work-item for each element of the result.

typedef GLOBAL const idx *Sizes;

KERNEL void gather(idx task, GLOBAL const ELEMENT *restrict x, GLOBAL const INDEX *restrict indices,
                   GLOBAL ELEMENT *restrict y, GLOBAL i64 *fault, Sizes sizes, idx parts, idx negative, idx blocks,
                   idx count, idx slice) {
    const idx row = task / slice, block = row / count, pick = block / blocks * count + row % count;
    idx place = block;
    for (idx part = 0; part < parts; part++) {
        const i64 index = (i64)indices[pick * parts + part], size = sizes[part];
        if (index >= size || index < (negative && (INDEX)-1 < 0 ? -size : 0)) {
            // Of the many work-items that may find a fault, the first to raise the flag reports it.
            if (atomic_xchg((volatile GLOBAL int *)fault, 1) == 0) fault[1] = index, fault[2] = size;
            return;
        }
        place = place * sizes[part] + (idx)(index < 0 ? index + size : index);
    }
    y[task] = x[place * slice + task % slice];
}
