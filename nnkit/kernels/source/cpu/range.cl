// Range: y[i] = start + i * step. A task takes `block` elements.

KERNEL void range(idx task, GLOBAL ELEMENT *restrict y, idx start, idx step, idx count, idx block) {
    for (idx at = task * block; at < MIN((task + 1) * block, count); at++) y[at] = (ELEMENT)(start + at * step);
}
