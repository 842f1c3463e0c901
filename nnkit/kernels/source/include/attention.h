// What the CPU's attention kernels share.

#include "fused_expr.h"
#include "online_softmax.h"
#include "quads.h"

#define VALUE_COLUMNS (VALUE_VECTORS * LANES)

// e^x for x <= 0, as 2^n * 2^f with |f| <= 1/2. It passes a NaN on.
INLINE vfloat exp_nonpositive(vfloat x) {
    const float shifter = 12582912.0f + 127.0f;  // adding it leaves the bits of the exponent of 2^n
    const vfloat shifted = x * 1.44269504f + shifter, f = x * 1.44269504f - (shifted - shifter);
    const vfloat tail = ((1.326472731e-3f * f + 9.671512640e-3f) * f + 5.550733743e-2f) * f + 2.402224209e-1f;
    const vfloat result = ((tail * f + 6.931469776e-1f) * f + 1.0f) * from_bits(bits_of(shifted) << 23);
    return from_bits(bits_of(result) & ~(x < -86.0f));
}

// Stores `count` results of a query whose weights are all taken as 0. A value that is not finite still shows.
INLINE void store_unweighted(GLOBAL float *to, GLOBAL const float *values, idx stride, idx keys, idx count) {
    for (idx at = 0; at < count; at += LANES) {
        vfloat sum = splat(0.0f);
        for (idx key = 0; key < keys; key++) sum += load(values + key * stride + at) * 0.0f;
        store_some(to + at, sum, count - at);
    }
}

// Stores (line * kept + sums) * gain for the first `count` columns. The `first` block has no line to read yet.
INLINE void merge_line(GLOBAL float *line, const vfloat sums[VALUE_VECTORS], idx count, int first, float kept,
                       float gain) {
    if (first && count >= VALUE_COLUMNS) {
        EACH(c, VALUE_VECTORS) store(line + c * LANES, sums[c] * gain);
        return;
    }
    for (idx at = 0; at < MIN(count, VALUE_COLUMNS); at += LANES) {
        Lanes before = {splat(0.0f)};
        if (!first && count - at >= LANES) before.vector = load(line + at);
        else if (!first)  // what follows the line is another task's to write
            for (idx i = 0; i < count - at; i++) before.lane[i] = line[at + i];
        store_some(line + at, (before.vector * kept + sums[at / LANES]) * gain, count - at);
    }
}
