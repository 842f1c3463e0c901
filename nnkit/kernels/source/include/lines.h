// For kernels that work along the middle axis of x[row][length][column], one line at a time.
// The table holds x's three strides. Results are dense, and may have another length.

typedef GLOBAL const idx *Strides;

INLINE idx line_start(Strides strides, idx line, idx columns) {
    return line / columns * strides[0] + line % columns * strides[2];
}

INLINE idx result_start(idx line, idx length, idx columns) {
    return line / columns * length * columns + line % columns;
}
