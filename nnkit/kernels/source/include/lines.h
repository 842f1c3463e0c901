// For kernels that walk along the middle axis of x[row][length][column], one line at a time.
// The table holds x's three steps. Results are dense, and may have another length.

typedef GLOBAL const idx *Steps;

INLINE idx line_start(Steps steps, idx line, idx columns) {
    return line / columns * steps[0] + line % columns * steps[2];
}

INLINE idx result_start(idx line, idx length, idx columns) {
    return line / columns * length * columns + line % columns;
}
