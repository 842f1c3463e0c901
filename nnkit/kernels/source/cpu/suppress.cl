// Non-maximum suppression of each line of scores[batch][class][box] on its own. A task takes one line, and one more
// task checks the IoU threshold. Along `scores`, lines and boxes lie `line_stride` and `box_stride` apart.
//
// A line's part of `chosen` gets the positions of its best boxes, counted through all lines, and `counts` their number.
// `keys` and `kept` are scratch memory.
//
//   FORM    how a box is given
//   PASSES  which scores make a box a candidate: one of the three in suppression.h

#include "suppression.h"

// Whether any of TESTED_AT_ONCE neighbouring scores passes. In most classes, few do.
INLINE int any_passes(GLOBAL const float *scores, float least) {
    vfloat hits = splat(0.0f);
    UNROLLED for (int at = 0; at < TESTED_AT_ONCE; at += LANES)
        hits = pick(PASSES(load(scores + at), least), splat(1.0f), hits);
    return has_positive(hits);
}

KERNEL void suppress(idx task, GLOBAL const float *restrict boxes, GLOBAL const float *restrict scores,
                     GLOBAL const LIMIT *restrict most, GLOBAL const float *restrict iou_threshold,
                     GLOBAL const float *restrict score_threshold, GLOBAL u64 *restrict keys,
                     GLOBAL float *restrict kept, GLOBAL POSITION *restrict chosen, GLOBAL i64 *restrict counts,
                     GLOBAL i64 *fault, idx lines, idx classes, idx count, idx line_stride, idx box_stride, idx room) {
    const float limit = *iou_threshold, least = *score_threshold;
    if (task == lines) {
        if (!(limit >= 0.0f && limit <= 1.0f)) fault[0] = 1, fault[1] = REINTERPRET(float, u32, limit);
        return;
    }
    keys += task * count;
    idx candidates = 0;
    scores += task * line_stride;
    for (idx first = 0; first < count; first += TESTED_AT_ONCE) {
        const idx end = MIN(first + TESTED_AT_ONCE, count);
        if (box_stride == 1 && end - first == TESTED_AT_ONCE && !any_passes(scores + first, least)) continue;
        for (idx box = first; box < end; box++)
            if (PASSES(scores[box * box_stride], least)) keys[candidates++] = key_of(scores[box * box_stride], box);
    }
    const idx wanted = *most <= 0 ? 0 : MIN((u64)*most, (u64)room), spacing = room + LANES;
    counts[task] = choose_boxes(boxes + task / classes * count * 4, FORM, keys, candidates, kept + task * 5 * spacing,
                                spacing, wanted, limit, 0, chosen + task * room, task * count);
}
