// Stores a few numbers that the plan has worked out, such as a dynamic shape.

typedef GLOBAL const idx *Numbers;

KERNEL void numbers(idx task, GLOBAL ELEMENT *restrict y, Numbers numbers, idx count) {
    for (idx at = 0; at < count; at++) y[at] = (ELEMENT)numbers[at];
}
