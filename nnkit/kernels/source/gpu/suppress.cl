// Non-maximum suppression, with the arguments and results of cpu/suppress.cl. A work-group takes one line, and one more
// checks the settings. In each step it chooses the best candidate that is left, and tests all the others against that.
//
// A launch makes the steps from `first` up to `end`. `keys` has each box's rank from launch to launch, or 0 once it is
// out. With PADDED this is cpu/suppress_padded.cl, where a `sigma` above zero asks for Soft-NMS.

#include "doubles.h"
#include "suppression.h"

typedef u64 Partial;

#include "gpu/team.h"

#define EACH_OWN(at, count) for (idx at = ITEM; at < (count); at += GROUP)

typedef struct {
    float limit, least, sigma;
} Settings;

// The score that `key_of` was given.
INLINE float score_of(u64 key) {
    const u32 order = key >> 32;
    return REINTERPRET(u32, float, order >> 31 ? order & 0x7fffffffu : ~order);
}

// A candidate's key once another box has been chosen.
INLINE u64 rescored(u64 key, Box own, Box chosen, Settings settings) {
    const float overlap = overlap_with(own, chosen.top, chosen.left, chosen.bottom, chosen.right, chosen.area);
    if (PADDED ? overlap >= settings.limit : overlap > settings.limit) return 0;
    if (!PADDED || !(settings.sigma > 0.0f)) return key;
    const float power = -0.5f / settings.sigma * overlap * overlap;
    const float score = power != 0.0f ? score_of(key) * (float)WIDE_EXP((wide)power) : score_of(key);
    return score > settings.least ? key_of(score, box_of(key)) : 0;
}

KERNEL void suppress(idx task, LOCAL Shared *shared, GLOBAL const float *boxes, GLOBAL const float *scores,
                     GLOBAL const LIMIT *most, GLOBAL const float *iou_threshold, GLOBAL const float *score_threshold,
                     GLOBAL const float *sigma, GLOBAL u64 *keys, GLOBAL POSITION *chosen, GLOBAL float *chosen_scores,
                     GLOBAL POSITION *counts, GLOBAL i64 *fault, idx lines, idx classes, idx count, idx line_stride,
                     idx box_stride, idx room, idx first, idx end) {
    const Settings settings = {*iou_threshold, *score_threshold, PADDED ? *sigma : 0.0f};
    const int is_line = task < lines;
    const int is_wrong = PADDED ? settings.sigma < 0.0f : !(settings.limit >= 0.0f && settings.limit <= 1.0f);
    if (!is_line && ITEM == 0 && is_wrong) fault[0] = 1, fault[1] = REINTERPRET(float, u32, settings.limit);

    const idx wanted = !is_line || *most <= 0 ? 0 : MIN((u64)*most, (u64)room), start = task * count;
    GLOBAL const float *own_boxes = boxes + task / MAX(classes, 1) * count * 4;
    if (is_line && first == 0) {
        EACH_OWN(box, count) {
            const float score = scores[task * line_stride + box * box_stride];
            keys[start + box] = PASSES(score, settings.least) ? key_of(score, box) : 0;
        }
        if (PADDED) EACH_OWN(at, room) chosen[at] = 0, chosen_scores[at] = 0.0f;
        if (ITEM == 0) counts[task] = 0;
    }
    u64 best = 0;
    if (first < wanted) EACH_OWN(box, count) best = MAX(best, keys[start + box]);

    for (idx step = first;; step++) {
        ACROSS_TEAM(best, MAX)
        if (!best || step >= MIN(end, wanted)) break;
        const idx number = box_of(best);
        if (ITEM == 0) counts[task] = step + 1;
        if (ITEM == step % GROUP) {  // the work-item that has padded this entry
            chosen[task * room + step] = start + number;
            if (PADDED) chosen_scores[step] = settings.sigma > 0.0f ? score_of(best) : scores[number * box_stride];
        }
        const Box winner = read_box(own_boxes + 4 * number, FORM);
        best = 0;
        EACH_OWN(box, count) {
            u64 key = keys[start + box];
            if (!key) continue;
            key = box == number ? 0 : rescored(key, read_box(own_boxes + 4 * box, FORM), winner, settings);
            keys[start + box] = key, best = MAX(best, key);
        }
    }
}
