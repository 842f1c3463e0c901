// Dot products of bytes: each int32 lane gains the products of its own TERMS_PER_STEP weights with as many inputs.
//
// Weights are int8. The input is what the processor multiplies best: bytes, whose top bits are flipped first
// if FLIP and which are then SIGNED_INPUT or not, or else int16. No instruction here saturates.

#include "integers.h"

INLINE vint spread_inputs(GLOBAL const INPUT *from) {
#if defined(__OPENCL_VERSION__) && !defined(NATIVE_CPU)
    vint words = splat_integer(as_int(vload2(0, from)));
#else
    typedef i32 Word __attribute__((aligned(1), may_alias));
    vint words = splat_integer(*(GLOBAL const Word *)from);
#endif
#ifdef X86
    __asm__("" : "+v"(words));  // or gcc flips the scalar, and then cannot broadcast straight from memory
#endif
    return words ^ (FLIP ? (i32)0x80808080 : 0);
}

#if TERMS_PER_STEP == 4 && defined(X86)
typedef vint Factors;
#define weight_factors(from) load_i32((const i32 *)(from))
#define input_factors spread_inputs

INLINE vint dot(vint sum, Factors x, Factors w) {
#ifdef __AVX512VNNI__
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(x), "v"(w));
#else
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(x), "x"(w));
#endif
    return sum;
}

#elif TERMS_PER_STEP == 4 && defined(__ARM_FEATURE_DOTPROD)
typedef vint Factors;
#define weight_factors(from) load_i32((const i32 *)(from))
#define input_factors spread_inputs

INLINE vint dot(vint sum, Factors x, Factors w) {
    __asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(x), "w"(w));
    return sum;
}

#elif TERMS_PER_STEP == 4
// As int16. For weights: the lanes' first and second bytes, then their third and fourth.
typedef struct {
    vint front, back;
} Factors;

INLINE Factors weight_factors(const i8 *from) {
    vint words = load_i32((const i32 *)from);
    const vint order = {0x0c080400, 0x0d090501, 0x0e0a0602, 0x0f0b0703};
    Factors w;
    __asm__("tbl %0.16b, {%1.16b}, %2.16b" : "=w"(words) : "w"(words), "w"(order));
    __asm__("sxtl %0.8h, %1.8b" : "=w"(w.front) : "w"(words));
    __asm__("sxtl2 %0.8h, %1.16b" : "=w"(w.back) : "w"(words));
    return w;
}

INLINE Factors input_factors(GLOBAL const INPUT *from) {
    Factors x = {spread_inputs(from)};
    if (SIGNED_INPUT)
        __asm__("sxtl %0.8h, %0.8b" : "+w"(x.front));
    else
        __asm__("uxtl %0.8h, %0.8b" : "+w"(x.front));
    return x;
}

INLINE vint dot(vint sum, Factors x, Factors w) {
    __asm__("smlal %0.4s, %1.4h, %2.h[0]" : "+w"(sum) : "w"(w.front), "x"(x.front));
    __asm__("smlal2 %0.4s, %1.8h, %2.h[1]" : "+w"(sum) : "w"(w.front), "x"(x.front));
    __asm__("smlal %0.4s, %1.4h, %2.h[2]" : "+w"(sum) : "w"(w.back), "x"(x.front));
    __asm__("smlal2 %0.4s, %1.8h, %2.h[3]" : "+w"(sum) : "w"(w.back), "x"(x.front));
    return sum;
}

#elif (LANES == 4 && defined(__SSE2__)) || (LANES == 8 && defined(__AVX2__)) || (LANES == 16 && defined(__AVX512BW__))
typedef i16 Factors __attribute__((vector_size(4 * LANES)));

INLINE Factors weight_factors(GLOBAL const i8 *from) {
#ifdef X86_WIDENING
    return (Factors)X86_WIDENING("vpmovsxbw", ((const i16 *)from));
#else
    typedef i8 Stored __attribute__((vector_size(2 * LANES), aligned(1)));
    return __builtin_convertvector(*(GLOBAL const Stored *)from, Factors);
#endif
}

INLINE Factors input_factors(GLOBAL const INPUT *from) { return REINTERPRET(vint, Factors, spread_inputs(from)); }

#if defined(X86)
// As one statement, or gcc orders all the products first and runs out of registers.
INLINE vint dot(vint sum, Factors x, Factors w) {
    vint pairs;
    __asm__("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+v"(sum), "=&v"(pairs) : "v"(x), "v"(w));
    return sum;
}
#else
#if LANES == 4
#define PAIR_SUMS __builtin_ia32_pmaddwd128
#elif LANES == 8
#define PAIR_SUMS __builtin_ia32_pmaddwd256
#else
#define PAIR_SUMS __builtin_ia32_pmaddwd512
#endif

INLINE vint dot(vint sum, Factors x, Factors w) {
    const vint pairs = PAIR_SUMS(x, w);
    return sum + pairs;
}
#endif

#else
typedef struct {
    vint first, second;
} Factors;

INLINE Factors weight_factors(GLOBAL const i8 *from) {
    const vint pairs = load_i16((GLOBAL const i16 *)from);
    const Factors w = {pairs << 24 >> 24, pairs >> 8};
    return w;
}

INLINE Factors input_factors(GLOBAL const INPUT *from) {
    const vint pairs = spread_inputs(from);
    const Factors x = {pairs << 16 >> 16, pairs >> 16};
    return x;
}

INLINE vint dot(vint sum, Factors x, Factors w) { return sum + x.first * w.first + x.second * w.second; }
#endif
