// A sliding window over channels-last data with three spatial axes. Unused axes have size 1.
// Along an axis, tap k of output i reads input i * stride + k * dilation - before.

typedef struct {
    idx size, taps, stride, dilation, before, output;
} Span;

typedef GLOBAL const Span *Window;

typedef struct {
    idx batch, z, y, x;
} Pixel;

INLINE Pixel output_pixel(Window window, idx number) {
    const idx line = number / window[2].output, plane = line / window[1].output;
    const Pixel pixel = {plane / window[0].output, plane % window[0].output, line % window[1].output,
                         number % window[2].output};
    return pixel;
}

INLINE Pixel next_pixel(Window window, Pixel p) {
    if (++p.x == window[2].output) p.x = 0, p.y++;
    if (p.y == window[1].output) p.y = 0, p.z++;
    if (p.z == window[0].output) p.z = 0, p.batch++;
    return p;
}

INLINE idx tap_position(Window span, idx output, idx tap) {
    return output * span->stride + tap * span->dilation - span->before;
}
INLINE int inside(Window span, idx at) { return (u64)at < (u64)span->size; }

INLINE idx pixel_number(Window window, Pixel p) {
    return ((p.batch * window[0].size + p.z) * window[1].size + p.y) * window[2].size + p.x;
}

// Where an output pixel's window starts in the input.
INLINE Pixel first_tap(Window window, Pixel p) {
    const Pixel first = {p.batch, tap_position(window, p.z, 0), tap_position(window + 1, p.y, 0),
                         tap_position(window + 2, p.x, 0)};
    return first;
}
