// Winograd's F(OUTPUTS x OUTPUTS, 3 x 3), for OUTPUTS of 2 or 4. A patch of the input is transformed,
// multiplied point by point with the transformed filter by matmul.cl, and transformed back.
//
// Transformed tensors are [point][patch][channel]. `patch_stride` is a multiple of the vector length.

#include "window.h"

#define POINTS (OUTPUTS + 2)
#define EACH(i, count) UNROLLED for (int i = 0; i < count; i++)

// The output pixel at a patch's upper left corner.
INLINE Pixel patch_corner(Window window, idx patch) {
    const idx down = (window[1].output + OUTPUTS - 1) / OUTPUTS, across = (window[2].output + OUTPUTS - 1) / OUTPUTS;
    const Pixel corner = {patch / across / down, 0, patch / across % down * OUTPUTS, patch % across * OUTPUTS};
    return corner;
}
