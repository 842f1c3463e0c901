// Strided access. A kernel sees each tensor as [outer][row][column], where `outer` counts through any
// number of axes.
//
// The layout table holds the number of outer axes, their sizes, and then for each tensor its row stride,
// its column stride and its outer strides. Strides are in elements, and are 0 along a broadcast axis.

typedef GLOBAL const idx *Layout;

// Where one matrix starts, and its strides.
typedef struct {
    idx start, row, column;
} Strided;

INLINE Strided locate(Layout layout, idx tensor, idx outer) {
    const idx axes = layout[0];
    const Layout sizes = layout + 1, strides = sizes + axes + tensor * (axes + 2);
    Strided result = {0, strides[0], strides[1]};
    for (idx axis = axes - 1; axis > 0; axis--) {
        result.start += outer % sizes[axis] * strides[2 + axis];
        outer /= sizes[axis];
    }
    if (axes > 0) result.start += outer * strides[2];
    return result;
}
