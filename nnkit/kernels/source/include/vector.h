// Vectors of LANES floats. With one lane they are scalars, and load, store and pick take any type.
//
// Every buffer ends with slack, so a kernel may load whole vectors, even a whole tile row, past the
// end of its data. It must ignore those lanes, and must never store them.

#include "native.h"

typedef i64 idx;

#define KERNEL INLINE
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#if defined(__clang__) && !defined(GPU)
#define ROLLED _Pragma("nounroll")
#elif defined(__OPENCL_VERSION__)
#define ROLLED
#else
#define ROLLED _Pragma("GCC unroll 1")
#endif
#define FLOAT_ARGUMENT(bits) REINTERPRET(i32, float, (i32)(bits))

#if LANES == 1
typedef float vfloat;
typedef i32 vint;

#define load(from) (*(from))
#define store(to, x) (*(to) = (x))
#define store_some(to, x, count) store(to, x)
#define splat(x) (x)
#define pick(mask, a, b) ((mask) ? (a) : (b))  // lane by lane
#define first_lanes(x, count, others) (x)
INLINE vint bits_of(vfloat x) { return REINTERPRET(float, i32, x); }
INLINE vfloat from_bits(vint x) { return REINTERPRET(i32, float, x); }
#else
typedef union {
    vfloat vector;
    float lane[LANES];
} Lanes;

// Stores the first `count` lanes, or all of them if there are fewer.
INLINE void store_some(GLOBAL float *to, vfloat x, idx count) {
#if MASKED_STORES
    if (__builtin_constant_p(count >= LANES) && count >= LANES)
        store(to, x);
    else if (count > 0)
        X86_STORE_SOME("vmovups", to, x, count);
#else
    if (count >= LANES) {
        store(to, x);
        return;
    }
    const Lanes lanes = {x};
    int done = 0;
    UNROLLED for (int piece = LANES / 2; piece > 0; piece /= 2) {
        if (count & piece) {
            UNROLLED for (int i = 0; i < piece; i++) to[done + i] = lanes.lane[done + i];
            done += piece;
        }
    }
#endif
}

// The first `count` lanes of x, and `others` in the rest.
INLINE vfloat first_lanes(vfloat x, idx count, float others) {
    if (count >= LANES) return x;
    Lanes position;
    UNROLLED for (int i = 0; i < LANES; i++) position.lane[i] = i;
    return pick(position.vector < (float)count, x, splat(others));
}

// Sets `result` to the lanes of x combined by COMBINE, which takes two scalars.
#define ACROSS_LANES(result, x, COMBINE)                                    \
    do {                                                                    \
        Lanes tree = {x};                                                   \
        UNROLLED for (int width = LANES / 2; width > 0; width /= 2)         \
            UNROLLED for (int i = 0; i < width; i++)                        \
                tree.lane[i] = COMBINE(tree.lane[i], tree.lane[i + width]); \
        result = tree.lane[0];                                              \
    } while (0)
#endif

#if LANES == 1
#define ACROSS_LANES(result, x, COMBINE) result = (x)
#endif

#define SUM(a, b) ((a) + (b))
