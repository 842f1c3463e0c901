// The ways in which CumSum and its like combine two values.

#include "combine.h"

// log(exp(a) + exp(b)). Equal values are a case of their own, as they may be infinite.
INLINE float log_add_exp(float a, float b) {
    return a == b ? a + 0.693147181f : MAX(a, b) + LANEWISE(log1p, LANEWISE(exp, a > b ? b - a : a - b));
}
