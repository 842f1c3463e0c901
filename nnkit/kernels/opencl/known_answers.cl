// The kernel that puts the questions of known_answers.py. QUESTIONS is its statements, one for each.
//
// It is built from the real kernels' headers, so it meets what a driver makes of those. Every operand
// comes from a buffer, so that the compiler cannot work an answer out.

// The vectors of the CPU that the driver compiles for. The GPU schedules use none.
#if defined(GPU)
#define LANES 1
#elif defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif
#if defined(__x86_64__) && !defined(__AVX512F__)
#define REGISTERS 16
#else
#define REGISTERS 32
#endif

#include "prelude_opencl.h"
#include "vector.h"
#include "math.h"
#include "doubles.h"

// Turn a vector of floats or integers into its last lane.
INLINE float last(vfloat x) {
#if LANES == 1
    return x;
#else
    const Lanes lanes = {x};
    return lanes.lane[LANES - 1];
#endif
}
#define LAST_INTEGER(x) REINTERPRET(float, i32, last(from_bits(x)))

// base^exponent modulo 2^32, one factor at a time.
INLINE u32 slow_power(u32 base, i64 exponent) {
    u32 result = 1;
    for (i64 turn = 0; turn < exponent; turn++) result *= base;
    return result;
}

// a * place, from a private array that a compiler cannot keep in registers.
INLINE i64 multiple(i64 a, int place) {
    i64 multiples[16];
    for (int n = 0; n < 16; n++) multiples[(n + place) % 16] = a * ((n + place) % 16);
    return multiples[place];
}

// With no doubles this is x too, since the step is then too large to be lost.
INLINE float there_and_back(float x) {
    const wide step = sizeof(wide) == 8 ? 0x1p20f : 0.0f;
    return (float)((wide)x + step - step);
}

#ifdef GPU
// The sum of `own` over the work-group, by a tree in local memory, as gpu/team.h takes it.
INLINE i32 group_sum(LOCAL i32 *shared, i32 own) {
    shared[ITEM] = own;
    WAIT_FOR_GROUP;
    for (int span = get_local_size(0) / 2; span > 0; span /= 2) {
        if (ITEM < span) shared[ITEM] += shared[ITEM + span];
        WAIT_FOR_GROUP;
    }
    const i32 sum = shared[0];
    WAIT_FOR_GROUP;
    return sum;
}
#endif

// Each buffer of operands starts with a vector's worth of padding.
#define PADDING 16

__kernel void known_answers(GLOBAL const i64 *all_a, GLOBAL const i64 *all_b, GLOBAL const float *all_x,
                            GLOBAL const float *all_y, volatile GLOBAL int *counter, GLOBAL u8 *answers,
                            GLOBAL int *traits, ulong address, long turns) {
    const int item = get_global_id(0);
    const i64 a = all_a[PADDING + item], b = all_b[PADDING + item];
    const float x = all_x[PADDING + item], y = all_y[PADDING + item];
    // Vectors whose last lanes are x and the low byte of a, from addresses that are not aligned.
    const vfloat v = load(all_x + PADDING + item + 1 - LANES);
    GLOBAL const i8 *bytes = (GLOBAL const i8 *)(all_a + PADDING + item) + 1 - LANES;
#ifdef GPU
    LOCAL i32 shared[MAX_GROUP];
#endif
    if (item == 0) traits[0] = LANES, traits[1] = REGISTERS, traits[2] = (ulong)traits == address;
    QUESTIONS
}
