// The last step of TFLite_Detection_PostProcess, as one task: write `rows` detections, with zeros after those found.
//
// `chosen` and `counts` come from suppress.cl. With REGULAR they have a line for each class, and the best `most` of all
// lines are listed. Otherwise they have one line, and each of its boxes gets `rows_each` rows for its best classes.

#include "suppression.h"

#define SCORE(box, label) scores[(box) * box_stride + (label)]
#define LIST(row, box, label)                                                   \
    for (int i = 0; i < 4; i++) y_boxes[(row) * 4 + i] = boxes[(box) * 4 + i]; \
    y_labels[row] = label, y_scores[row] = SCORE(box, label);

KERNEL void list_detections(idx task, GLOBAL const float *restrict boxes, GLOBAL const float *restrict scores,
                            GLOBAL const POSITION *restrict chosen, GLOBAL const i64 *restrict counts,
                            GLOBAL i64 *restrict taken, GLOBAL float *restrict y_boxes, GLOBAL float *restrict y_labels,
                            GLOBAL float *restrict y_scores, GLOBAL float *restrict y_count, idx count, idx classes,
                            idx box_stride, idx room, idx most, idx rows_each, idx rows) {
    for (idx at = 0; at < 4 * rows; at++) y_boxes[at] = 0.0f;
    for (idx row = 0; row < rows; row++) y_labels[row] = 0.0f, y_scores[row] = 0.0f;
    idx found = 0;
#if REGULAR
#define NEXT_BOX(label) (chosen[(label) * room + taken[label]] - (label) * count)
    for (idx label = 0; label < classes; label++) taken[label] = 0;
    for (; found < most; found++) {
        u64 best = 0;
        for (idx label = 0; label < classes; label++)
            if (taken[label] < counts[label]) best = MAX(best, key_of(SCORE(NEXT_BOX(label), label), label));
        if (!best) break;
        const idx label = box_of(best), box = NEXT_BOX(label);
        LIST(found, box, label)
        taken[label]++;
    }
#else
    for (; found < *counts; found++) {
        const idx box = chosen[found];
        u64 last = ~(u64)0;
        for (idx rank = 0; rank < MIN(rows_each, classes); rank++) {
            u64 best = 0;
            for (idx label = 0; label < classes; label++) {
                const u64 key = key_of(SCORE(box, label), label);
                if (key < last && key > best) best = key;
            }
            LIST(found * rows_each + rank, box, box_of(best))
            last = best;
        }
    }
#endif
    *y_count = found;
}
