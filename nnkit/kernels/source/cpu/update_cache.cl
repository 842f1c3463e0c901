// Writes update[row][count][width] into a cache, x[row][kept][width], from each row's start on.
// The result is y[row][length][width]. With IN_PLACE, x is y's own memory and is not copied.
//
// See UpdateCache in ops/nn/cache.py for the modes. A truncating write zeros what follows it, up to `cleared`.

enum { CHECKED, CLAMPED, CIRCULAR, TRUNCATING };

INLINE void copy(GLOBAL ELEMENT *restrict to, GLOBAL const ELEMENT *restrict from, idx count) {
    for (idx at = 0; at < count; at++) to[at] = from[at];
}

KERNEL void update_cache(idx task, GLOBAL const ELEMENT *x, GLOBAL const ELEMENT *restrict update,
                         GLOBAL const i64 *restrict starts, GLOBAL ELEMENT *y, GLOBAL i64 *fault, idx rows,
                         idx rows_per_start, idx x_stride, idx y_stride, idx width, idx kept, idx count, idx length,
                         idx cleared, idx mode, idx block_rows) {
    const idx last_start = mode == TRUNCATING ? MIN(kept, length - count) : length - count;
    for (idx row = task * block_rows; row < MIN((task + 1) * block_rows, rows); row++) {
        idx start = starts[row / rows_per_start];
        if (mode == CIRCULAR) {
            start = (start % length + length) % length;
        } else if (mode == CLAMPED) {
            start = MAX(MIN(start, last_start), 0);
        } else if (start < 0 || start > last_start) {
            fault[0] = 1, fault[1] = start, fault[2] = last_start + 1;
            return;
        }
        GLOBAL ELEMENT *out = y + row * y_stride;
        GLOBAL const ELEMENT *in = update + row * count * width;
        if (!IN_PLACE) copy(out, x + row * x_stride, (mode == TRUNCATING ? start : kept) * width);
        const idx fitting = MIN(count, length - start);
        copy(out + start * width, in, fitting * width);
        copy(out, in + fitting * width, (count - fitting) * width);
        if (mode == TRUNCATING)
            for (idx at = (start + count) * width; at < cleared * width; at++) out[at] = 0;
    }
}
