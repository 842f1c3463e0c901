// Greedy non-maximum suppression. Overlaps round exactly as in `ops/nn/nms.py`, so the same boxes are chosen.
//
// Adding zero to a product rounds it. A compiler could otherwise fuse it with the sum after it.

#include "math.h"

// How a box's four numbers are read.
#define LOW_THEN_HIGH 0
#define ANY_CORNERS 1
#define CENTER_AND_SIZE 2

// Which scores make a box a candidate. Each takes a score, or a vector of them.
#define ABOVE(score, least) ((score) > (least))
#define AT_LEAST(score, least) ((score) >= (least))
#define ANY_SCORE(score, least) (((score) == (score)) | ((score) != (score)))

typedef struct {
    float top, left, bottom, right, area;
} Box;

INLINE Box read_box(GLOBAL const float *from, const int form) {
    const float a = from[0], b = from[1], c = from[2], d = from[3];
    Box box = {a, b, c, d, 0.0f};
    if (form == ANY_CORNERS && c < a) box.top = c, box.bottom = a;
    if (form == ANY_CORNERS && d < b) box.left = d, box.right = b;
    if (form == CENTER_AND_SIZE) {
        const float down = c * 0.5f + 0.0f, across = d * 0.5f + 0.0f;
        box.top = a - down, box.left = b - across, box.bottom = a + down, box.right = b + across;
    }
    box.area = (box.bottom - box.top) * (box.right - box.left) + 0.0f;
    return box;
}

// A list of boxes is five arrays, one for each field, that lie `room` floats apart. `room` leaves a vector to spare.
INLINE void put_box(GLOBAL float *list, idx room, idx at, Box box) {
    list[at] = box.top, list[room + at] = box.left, list[2 * room + at] = box.bottom, list[3 * room + at] = box.right;
    list[4 * room + at] = box.area;
}

// Intersection over union with a vector of other boxes. It is 0 unless both areas are positive.
INLINE vfloat overlap_with(Box box, vfloat top, vfloat left, vfloat bottom, vfloat right, vfloat area) {
    top = at_least(top, splat(box.top)), left = at_least(left, splat(box.left));
    bottom = at_least(at_most(bottom, splat(box.bottom)), top);
    right = at_least(at_most(right, splat(box.right)), left);
    const vfloat shared = (bottom - top) * (right - left) + 0.0f;
    return pick((area > 0.0f) & (splat(box.area) > 0.0f), shared / (area + box.area - shared), splat(0.0f));
}

// The same, with the first LANES boxes of a list.
INLINE vfloat overlaps(Box box, GLOBAL const float *list, idx room) {
    return overlap_with(box, load(list), load(list + room), load(list + 2 * room), load(list + 3 * room),
                        load(list + 4 * room));
}

#define TESTED_AT_ONCE (8 * LANES)  // boxes or scores, between two looks at the result

// Whether any lane is above zero. None may be negative.
INLINE int has_positive(vfloat x) {
    float total;
    ACROSS_LANES(total, x, SUM);
    return total > 0.0f;
}

// Whether the box overlaps any of `count` others by more than `limit`, or with `inclusive` by as much.
INLINE int is_suppressed(Box box, GLOBAL const float *list, idx room, idx count, float limit, const int inclusive) {
    for (idx first = 0; first < count; first += TESTED_AT_ONCE) {
        vfloat hits = splat(0.0f);
        for (idx at = first; at < MIN(first + TESTED_AT_ONCE, count); at += LANES) {
            const vfloat overlap = overlaps(box, list + at, room);
            const vfloat hit = pick(inclusive ? overlap >= limit : overlap > limit, splat(1.0f), splat(0.0f));
            hits += first_lanes(hit, count - at, 0.0f);
        }
        if (has_positive(hits)) return 1;
    }
    return 0;
}

// A box's rank. A higher score has a greater key, and so has the earlier of equal scores. NaN is the lowest.
INLINE u64 key_of(float score, idx box) {
    const u32 bits = REINTERPRET(float, u32, score + 0.0f);  // -0 + 0 is 0
    const u32 order = score != score ? 0 : bits >> 31 ? ~bits : bits | 0x80000000u;
    return (u64)order << 32 | (u32)~box;
}
INLINE idx box_of(u64 key) { return (u32)~key; }

// Puts `key` into a max-heap at `hole`, or as far below that as it belongs.
INLINE void sift_key(GLOBAL u64 *heap, idx size, idx hole, u64 key) {
    for (idx child = 2 * hole + 1; child < size; hole = child, child = 2 * hole + 1) {
        child += heap[MIN(child + 1, size - 1)] > heap[child];
        if (heap[child] <= key) break;
        heap[hole] = heap[child];
    }
    heap[hole] = key;
}

INLINE void make_heap(GLOBAL u64 *keys, idx count) {
    for (idx at = count / 2 - 1; at >= 0; at--) sift_key(keys, count, at, keys[at]);
}

// Takes the `count` candidates in `keys` best first, and keeps each that no kept box suppresses, up to `most`.
// Writes `first` plus each kept box's number to `chosen`, and returns how many there are.
INLINE idx choose_boxes(GLOBAL const float *boxes, const int form, GLOBAL u64 *keys, idx count, GLOBAL float *kept,
                        idx room, idx most, float limit, const int inclusive, GLOBAL POSITION *chosen, idx first) {
    make_heap(keys, count);
    idx found = 0;
    while (found < most && count > 0) {
        const idx best = box_of(keys[0]);
        count--;
        sift_key(keys, count, 0, keys[count]);
        const Box box = read_box(boxes + 4 * best, form);
        if (is_suppressed(box, kept, room, found, limit, inclusive)) continue;
        put_box(kept, room, found, box);
        chosen[found++] = first + best;
    }
    return found;
}
