// For kernels that work along the middle axis of x[row][length][column]. The table holds x's strides.
//
// A line that is too long for one team is cut into `parts` of `piece` elements, with a cell for each.

#include "gpu/team.h"
#include "summation.h"

typedef GLOBAL const idx *Strides;

typedef struct {
    idx row, part, column;
    idx first, count;  // this member's first position, and how far that is from the end of the part
    idx start, stride;   // the same position in x
} Line;

INLINE Line line_of(Cell cell, Strides strides, idx length, idx columns, idx parts, idx piece) {
    Line line;
    const idx block = cell.number / columns;
    line.row = block / parts, line.part = block % parts, line.column = cell.number % columns;
    line.first = line.part * piece + MEMBER;
    line.count = MIN((line.part + 1) * piece, length) - line.first;
    line.stride = strides[1];
    line.start = line.row * strides[0] + line.first * line.stride + line.column * strides[2];
    return line;
}

#define EACH_POSITION(at, line) for (idx at = 0; at < line.count; at += TEAM)
#define ELEMENT_AT(at) x[line.start + (at) * line.stride]
