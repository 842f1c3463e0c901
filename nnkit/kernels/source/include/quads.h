// Sums across the lanes of a vector, by groups of four. Left to itself, GCC takes one lane at a time.

#if LANES < 4
INLINE float lane_sum(vfloat x) {
    float sum;
    ACROSS_LANES(sum, x, SUM);
    return sum;
}
#else
#ifdef __OPENCL_VERSION__
typedef float4 Quad;
#define QUAD(a, b, c, d) (Quad)(a, b, c, d)
#else
typedef float Quad __attribute__((vector_size(16)));
#define QUAD(a, b, c, d) (Quad){a, b, c, d}
#endif

INLINE float lane_sum(vfloat x) {
    union {
        vfloat vector;
        Quad quad[LANES / 4];
    } parts = {x};
    Quad sums = parts.quad[0];
    UNROLLED for (int i = 1; i < LANES / 4; i++) sums += parts.quad[i];
    const union {
        Quad vector;
        float lane[4];
    } last = {sums};
    return (last.lane[0] + last.lane[2]) + (last.lane[1] + last.lane[3]);
}
#endif
