// Dot products of bytes: each int32 lane gains the four products of its own weights with four inputs.
//
// Weights are signed. The input's top bits are flipped first if FLIP, and it is then SIGNED_INPUT or not.
// No instruction here saturates, so the sums are exact.

#include "integers.h"

INLINE i32 four_inputs(GLOBAL const INPUT *from) {
#if defined(__OPENCL_VERSION__) && !defined(NATIVE_CPU)
    return as_int(vload4(0, from));
#else
    typedef i32 Word __attribute__((aligned(1), may_alias));
    return *(GLOBAL const Word *)from;
#endif
}

INLINE vint spread_inputs(GLOBAL const INPUT *from) {
    vint words = splat_integer(four_inputs(from));
#ifdef X86
    __asm__("" : "+v"(words));  // or gcc flips the scalar, and then cannot broadcast straight from memory
#endif
    return words ^ (FLIP ? (i32)0x80808080 : 0);
}

#if defined(X86) && !SIGNED_INPUT && ((defined(__AVX512VNNI__) && defined(__AVX512VL__)) || defined(__AVXVNNI__))
typedef vint Quads;
#define weight_quads(words) (words)
#define input_quads spread_inputs

INLINE vint dot(vint sum, Quads x, Quads w) {
#ifdef __AVX512VNNI__
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(x), "v"(w));
#else
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(x), "x"(w));
#endif
    return sum;
}

#elif defined(ARM) && SIGNED_INPUT && defined(__ARM_FEATURE_DOTPROD)
typedef vint Quads;
#define weight_quads(words) (words)
#define input_quads spread_inputs

INLINE vint dot(vint sum, Quads x, Quads w) {
    __asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(x), "w"(w));
    return sum;
}

#elif defined(ARM)
// As int16. For weights: the lanes' first and second bytes, then their third and fourth.
typedef struct {
    vint front, back;
} Quads;

INLINE Quads weight_quads(vint words) {
    const vint order = {0x0c080400, 0x0d090501, 0x0e0a0602, 0x0f0b0703};
    Quads w;
    __asm__("tbl %0.16b, {%1.16b}, %2.16b" : "=w"(words) : "w"(words), "w"(order));
    __asm__("sxtl %0.8h, %1.8b" : "=w"(w.front) : "w"(words));
    __asm__("sxtl2 %0.8h, %1.16b" : "=w"(w.back) : "w"(words));
    return w;
}

INLINE Quads input_quads(GLOBAL const INPUT *from) {
    Quads x = {spread_inputs(from)};
    if (SIGNED_INPUT)
        __asm__("sxtl %0.8h, %0.8b" : "+w"(x.front));
    else
        __asm__("uxtl %0.8h, %0.8b" : "+w"(x.front));
    return x;
}

INLINE vint dot(vint sum, Quads x, Quads w) {
    __asm__("smlal %0.4s, %1.4h, %2.h[0]" : "+w"(sum) : "w"(w.front), "x"(x.front));
    __asm__("smlal2 %0.4s, %1.8h, %2.h[1]" : "+w"(sum) : "w"(w.front), "x"(x.front));
    __asm__("smlal %0.4s, %1.4h, %2.h[2]" : "+w"(sum) : "w"(w.back), "x"(x.front));
    __asm__("smlal2 %0.4s, %1.8h, %2.h[3]" : "+w"(sum) : "w"(w.back), "x"(x.front));
    return sum;
}

#elif (LANES == 4 && defined(__SSE2__)) || (LANES == 8 && defined(__AVX2__)) || (LANES == 16 && defined(__AVX512BW__))
// As int16: each lane's first and third bytes, and its second and fourth.
typedef i16 vshort __attribute__((vector_size(4 * LANES)));
typedef u16 vushort __attribute__((vector_size(4 * LANES)));
typedef struct {
    vshort even, odd;
} Quads;

INLINE Quads weight_quads(vint words) {
    const vshort pairs = REINTERPRET(vint, vshort, words);
    const Quads w = {pairs << 8 >> 8, pairs >> 8};
    return w;
}

INLINE Quads input_quads(GLOBAL const INPUT *from) {
    const vint words = spread_inputs(from);
    const Quads x = {REINTERPRET(vint, vshort, words & 0x00ff00ff),
                     REINTERPRET(vushort, vshort, REINTERPRET(vint, vushort, words) >> 8)};
    return SIGNED_INPUT ? weight_quads(words) : x;
}

#if defined(X86)
#define PAIR_SUMS(a, b) X86_BINARY(vint, "vpmaddwd", a, b)
#elif LANES == 4
#define PAIR_SUMS __builtin_ia32_pmaddwd128
#elif LANES == 8
#define PAIR_SUMS __builtin_ia32_pmaddwd256
#else
#define PAIR_SUMS __builtin_ia32_pmaddwd512
#endif

INLINE vint dot(vint sum, Quads x, Quads w) {
    const vint even = PAIR_SUMS(x.even, w.even), odd = PAIR_SUMS(x.odd, w.odd);
    return sum + even + odd;
}

#else
typedef struct {
    vint part[4];
} Quads;

INLINE Quads weight_quads(vint words) {
    const Quads w = {{words << 24 >> 24, words << 16 >> 24, words << 8 >> 24, words >> 24}};
    return w;
}

INLINE Quads input_quads(GLOBAL const INPUT *from) {
    Quads x = weight_quads(spread_inputs(from));
    if (!SIGNED_INPUT) UNROLLED for (int i = 0; i < 4; i++) x.part[i] &= 255;
    return x;
}

INLINE vint dot(vint sum, Quads x, Quads w) {
    UNROLLED for (int i = 0; i < 4; i++) sum += x.part[i] * w.part[i];
    return sum;
}
#endif
