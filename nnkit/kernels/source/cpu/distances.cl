// y[row][column] is the sum over the features of (x[row][feature] - points[feature][column]) squared.

#define VECTORS 4  // of columns, whose sums do not wait for one another

KERNEL void distances(idx task, GLOBAL const float *restrict x, GLOBAL const float *restrict points,
                      GLOBAL float *restrict y, idx rows, idx features, idx columns, idx block_rows) {
    for (idx column = 0; column < columns; column += VECTORS * LANES) {
        for (idx row = task * block_rows; row < MIN((task + 1) * block_rows, rows); row++) {
            vfloat sums[VECTORS];
            UNROLLED for (int v = 0; v < VECTORS; v++) sums[v] = splat(0.0f);
            for (idx n = 0; n < features; n++) {
                UNROLLED for (int v = 0; v < VECTORS; v++) {
                    const vfloat difference = x[row * features + n] - load(points + n * columns + column + v * LANES);
                    sums[v] += difference * difference;
                }
            }
            UNROLLED for (int v = 0; v < VECTORS; v++) {
                const idx start = column + v * LANES;
                if (start < columns) store_some(y + row * columns + start, sums[v], columns - start);
            }
        }
    }
}
