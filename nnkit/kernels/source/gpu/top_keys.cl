// The first step of TopK: a key for each element, as [line][position], that is least for the best. A NaN is the
// greatest value. ELEMENT is the unsigned type of the values' bits, and SIGN is their sign bit, or 0 if they have none.

#include "lines.h"

// An unsigned number that rises with the value.
INLINE KEY order_of(KEY bits) {
    if (!IS_FLOAT) return bits ^ SIGN;
    const KEY magnitude = bits & ~SIGN;
    if (magnitude > 0x7f800000) return ~(KEY)0;
    return bits & SIGN ? SIGN - magnitude : SIGN + magnitude;
}

KERNEL void top_keys(idx task, GLOBAL const ELEMENT *restrict x, GLOBAL KEY *restrict keys,
                     GLOBAL POSITION *restrict positions, Strides strides, idx length, idx columns, idx largest) {
    const idx at = task % length;
    const KEY order = order_of(x[line_start(strides, task / length, columns) + at * strides[1]]);
    keys[task] = largest ? ~order : order, positions[task] = at;
}
