// Circle's NON_MAX_SUPPRESSION_V4 and V5, as one task. The results are padded with zeros to `most` entries.
// `keys`, `list` and `scratch` are working memory.

#include "doubles.h"
#include "suppression.h"

// Soft-NMS, where each chosen box scales the scores of those that it overlaps. That is put off until a candidate
// ranks first, since a positive score can only fall.
typedef struct {
    float score;
    i32 scaled_by;  // how many of the chosen boxes
} Candidate;

typedef struct {
    GLOBAL const float *boxes;
    GLOBAL Candidate *candidates;  // by the box's number
    GLOBAL float *list;            // the chosen boxes
    idx room, found;
    float limit, least, slope;
} Soft;

// Brings a candidate's score up to date. Returns its new key, or 0 if it drops out.
INLINE u64 rescore(Soft soft, idx number) {
    const Box box = read_box(soft.boxes + 4 * number, ANY_CORNERS);
    Candidate own = soft.candidates[number];
    for (idx first = own.scaled_by; first < soft.found; first += LANES) {
        const union {
            vfloat vector;
            float lane[LANES];
        } each = {overlaps(box, soft.list + first, soft.room)};
        for (idx i = 0; i < MIN(LANES, soft.found - first); i++) {
            const float overlap = each.lane[i], power = soft.slope * overlap * overlap;
            if (power != 0.0f) own.score *= (float)WIDE_EXP((wide)power);
            if (overlap >= soft.limit || !(own.score > soft.least)) return 0;
        }
    }
    own.scaled_by = soft.found;
    soft.candidates[number] = own;
    return key_of(own.score, number);
}

INLINE idx choose_softly(Soft soft, GLOBAL u64 *keys, idx count, idx most, GLOBAL i32 *chosen,
                         GLOBAL float *chosen_scores) {
    idx all_scaled_by = 0;
    make_heap(keys, count);
    while (soft.found < most && count > 0 && keys[0]) {
        const idx best = box_of(keys[0]);
        const Candidate first = soft.candidates[best];
        if (first.score <= 0.0f && all_scaled_by < soft.found) {  // a negative score rises, so any may be the best
            for (idx at = 0; at < count; at++)
                if (keys[at]) keys[at] = rescore(soft, box_of(keys[at]));
            make_heap(keys, count);
            all_scaled_by = soft.found;
        } else if (first.scaled_by < soft.found) {
            sift_key(keys, count, 0, rescore(soft, best));
        } else {
            put_box(soft.list, soft.room, soft.found, read_box(soft.boxes + 4 * best, ANY_CORNERS));
            chosen[soft.found] = best, chosen_scores[soft.found++] = first.score;
            sift_key(keys, count, 0, 0);
        }
    }
    return soft.found;
}

KERNEL void suppress_padded(idx task, GLOBAL const float *restrict boxes, GLOBAL const float *restrict scores,
                            GLOBAL const float *restrict iou_threshold, GLOBAL const float *restrict score_threshold,
                            GLOBAL const float *restrict sigma, GLOBAL u64 *restrict keys, GLOBAL float *restrict list,
                            GLOBAL i64 *restrict scratch, GLOBAL i32 *restrict chosen,
                            GLOBAL float *restrict chosen_scores, GLOBAL i32 *restrict total, GLOBAL i64 *fault,
                            idx count, idx most) {
    const float limit = *iou_threshold, least = *score_threshold;
    const idx room = count + LANES;
    if (*sigma < 0.0f) fault[0] = 1;
    idx candidates = 0, found;
    for (idx box = 0; box < count; box++)
        if (scores[box] > least) keys[candidates++] = key_of(scores[box], box);

    if (*sigma > 0.0f) {
        const Soft soft = {boxes, (GLOBAL Candidate *)scratch, list, room, 0, limit, least, -0.5f / *sigma};
        for (idx box = 0; box < count; box++)
            soft.candidates[box].score = scores[box], soft.candidates[box].scaled_by = 0;
        found = choose_softly(soft, keys, candidates, most, chosen, chosen_scores);
    } else {
        found = choose_boxes(boxes, ANY_CORNERS, keys, candidates, list, room, most, limit, 1, chosen, 0);
        for (idx at = 0; at < found; at++) chosen_scores[at] = scores[chosen[at]];
    }
    *total = found;
    for (idx at = found; at < most; at++) chosen[at] = 0, chosen_scores[at] = 0.0f;
}
