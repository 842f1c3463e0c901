// Strided access. A kernel sees each tensor as [outer][row][column], where `outer` counts through any
// number of axes.
//
// The table holds the number of outer axes, their sizes, and then for each tensor its row step, its
// column step and its outer steps. Steps are in elements, and are 0 where the tensor is broadcast.

typedef GLOBAL const idx *Layout;

typedef struct {
    idx start, row, column;
} Walk;

INLINE Walk walk(Layout layout, idx tensor, idx outer) {
    const idx axes = layout[0];
    const Layout sizes = layout + 1, steps = sizes + axes + tensor * (axes + 2);
    Walk result = {0, steps[0], steps[1]};
    for (idx axis = axes - 1; axis > 0; axis--) {
        result.start += outer % sizes[axis] * steps[2 + axis];
        outer /= sizes[axis];
    }
    if (axes > 0) result.start += outer * steps[2];
    return result;
}
