// The first step of TFLite_Detection_PostProcess: each box's best score, which is NaN if any is, and its corners.
// Codes and anchors are a centre and a size, y before x. A box with no score of at least `least` is not decoded.

#include "doubles.h"
#include "math.h"

KERNEL void decode_boxes(idx task, GLOBAL const float *restrict codes, GLOBAL const float *restrict scores,
                         GLOBAL const float *restrict anchors, GLOBAL const float *restrict scales,
                         GLOBAL const float *restrict least, GLOBAL float *restrict boxes, GLOBAL float *restrict best,
                         idx count, idx code_size, idx classes, idx box_stride, idx block_boxes) {
    for (idx box = task * block_boxes; box < MIN((task + 1) * block_boxes, count); box++) {
        vfloat highs = splat(-INFINITY), nans = splat(0.0f);
        for (idx label = 0; label < classes; label += LANES) {
            const vfloat some = first_lanes(load(scores + box * box_stride + label), classes - label, -INFINITY);
            highs = at_least(highs, pick(some == some, some, highs));
            nans = pick(some == some, nans, some);
        }
        float highest, nan_or_zero;
        ACROSS_LANES(highest, highs, MAX);
        ACROSS_LANES(nan_or_zero, nans, SUM);
        best[box] = highest + nan_or_zero;
        if (!(highest >= *least)) continue;

        GLOBAL const float *code = codes + box * code_size, *anchor = anchors + box * 4;
        for (int axis = 0; axis < 2; axis++) {
            const wide size = anchor[axis + 2], shift = (wide)code[axis] / scales[axis];
            const float center = (shift * size + 0.0f) + anchor[axis];  // adding zero rounds the product
            const float reach = 0.5f * WIDE_EXP((wide)code[axis + 2] / scales[axis + 2]) * size + 0.0f;
            boxes[box * 4 + axis] = center - reach, boxes[box * 4 + axis + 2] = center + reach;
        }
    }
}
