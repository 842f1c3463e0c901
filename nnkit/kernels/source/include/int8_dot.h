// Dot products of int8 weights. At each step, an int32 lane adds the products of K_PER_STEP of its own
// weights with as many inputs. None of the instructions used here saturates.
//
// The input has the type that the processor multiplies best: 8 bits, or else int16. An int16 layer
// keeps its type. With FLIP, the top bit of each 8-bit input is flipped first, which turns int8 into
// uint8 or the reverse. SIGNED_INPUT says which it then is.
//
// `dot_weights` reads packed weights. With int16 input, `dot_weights_of` takes a step's two vectors instead.

#include "integers.h"

INLINE vint broadcast_inputs(GLOBAL const INPUT *from) {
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

#if K_PER_STEP == 4 && defined(X86)
typedef vint DotOperand;
#define dot_weights(from) load_i32((const i32 *)(from))
#define dot_inputs broadcast_inputs

INLINE vint dot(vint sum, DotOperand x, DotOperand w) {
#ifdef __AVX512VNNI__
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(x), "v"(w));
#else
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(x), "x"(w));
#endif
    return sum;
}

#elif K_PER_STEP == 4 && defined(__ARM_FEATURE_DOTPROD)
typedef vint DotOperand;
#define dot_weights(from) load_i32((const i32 *)(from))
#define dot_inputs broadcast_inputs

INLINE vint dot(vint sum, DotOperand x, DotOperand w) {
    __asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(x), "w"(w));
    return sum;
}

#elif K_PER_STEP == 4
// As int16. For weights: the lanes' first and second bytes, then their third and fourth.
typedef struct {
    vint front, back;
} DotOperand;

INLINE DotOperand dot_weights(const i8 *from) {
    vint words = load_i32((const i32 *)from);
    const vint order = {0x0c080400, 0x0d090501, 0x0e0a0602, 0x0f0b0703};
    DotOperand w;
    __asm__("tbl %0.16b, {%1.16b}, %2.16b" : "=w"(words) : "w"(words), "w"(order));
    __asm__("sxtl %0.8h, %1.8b" : "=w"(w.front) : "w"(words));
    __asm__("sxtl2 %0.8h, %1.16b" : "=w"(w.back) : "w"(words));
    return w;
}

INLINE DotOperand dot_inputs(GLOBAL const INPUT *from) {
    DotOperand x = {broadcast_inputs(from)};
    if (SIGNED_INPUT)
        __asm__("sxtl %0.8h, %0.8b" : "+w"(x.front));
    else
        __asm__("uxtl %0.8h, %0.8b" : "+w"(x.front));
    return x;
}

INLINE vint dot(vint sum, DotOperand x, DotOperand w) {
    __asm__("smlal %0.4s, %1.4h, %2.h[0]" : "+w"(sum) : "w"(w.front), "x"(x.front));
    __asm__("smlal2 %0.4s, %1.8h, %2.h[1]" : "+w"(sum) : "w"(w.front), "x"(x.front));
    __asm__("smlal %0.4s, %1.4h, %2.h[2]" : "+w"(sum) : "w"(w.back), "x"(x.front));
    __asm__("smlal2 %0.4s, %1.8h, %2.h[3]" : "+w"(sum) : "w"(w.back), "x"(x.front));
    return sum;
}

#elif (LANES == 4 && defined(__SSE2__)) || (LANES == 8 && defined(__AVX2__)) || (LANES == 16 && defined(__AVX512BW__))
typedef i16 DotOperand __attribute__((vector_size(4 * LANES)));

INLINE DotOperand dot_weights(GLOBAL const i8 *from) {
#ifdef X86_WIDENING
    return (DotOperand)X86_WIDENING("vpmovsxbw", ((const i16 *)from));
#else
    typedef i8 Stored __attribute__((vector_size(2 * LANES), aligned(1)));
    return __builtin_convertvector(*(GLOBAL const Stored *)from, DotOperand);
#endif
}

INLINE DotOperand dot_weights_of(vint first, vint second) {
    return REINTERPRET(vint, DotOperand, (first & 0xffff) | second << 16);
}

INLINE DotOperand dot_inputs(GLOBAL const INPUT *from) { return REINTERPRET(vint, DotOperand, broadcast_inputs(from)); }

#if defined(X86) && defined(__AVX512VNNI__) && defined(__AVX512VL__)
INLINE vint dot(vint sum, DotOperand x, DotOperand w) {
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(x), "v"(w));
    return sum;
}
#elif defined(X86) && defined(__AVXVNNI__) && LANES < 16
INLINE vint dot(vint sum, DotOperand x, DotOperand w) {
    __asm__("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum) : "x"(x), "x"(w));
    return sum;
}
#elif defined(X86)
// As one statement, or gcc orders all the products first and runs out of registers.
INLINE vint dot(vint sum, DotOperand x, DotOperand w) {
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

INLINE vint dot(vint sum, DotOperand x, DotOperand w) {
    const vint pairs = PAIR_SUMS(x, w);
    return sum + pairs;
}
#endif

#elif defined(ARM)
// As int16. For weights: the lanes' first bytes, then their second.
typedef vint DotOperand;
#define dot_inputs broadcast_inputs

INLINE DotOperand dot_weights(const i8 *from) {
    typedef i64 Bytes __attribute__((aligned(1), may_alias));
    const vint order = {0x06040200, 0x07050301};
    vint w;
    __asm__("tbl %0.8b, {%1.16b}, %2.8b" : "=w"(w) : "w"(*(const Bytes *)from), "w"(order));
    __asm__("sxtl %0.8h, %0.8b" : "+w"(w));
    return w;
}

INLINE DotOperand dot_weights_of(vint first, vint second) {
    __asm__("uzp1 %0.8h, %0.8h, %1.8h" : "+w"(first) : "w"(second));
    return first;
}

INLINE vint dot(vint sum, DotOperand x, DotOperand w) {
    __asm__("smlal %0.4s, %1.4h, %2.h[0]" : "+w"(sum) : "w"(w), "x"(x));
    __asm__("smlal2 %0.4s, %1.8h, %2.h[1]" : "+w"(sum) : "w"(w), "x"(x));
    return sum;
}

#else
typedef struct {
    vint first, second;
} DotOperand;

INLINE DotOperand dot_weights(GLOBAL const i8 *from) {
    const vint pairs = load_i16((GLOBAL const i16 *)from);
    const DotOperand w = {pairs << 24 >> 24, pairs >> 8};
    return w;
}

INLINE DotOperand dot_weights_of(vint first, vint second) {
    const DotOperand w = {first, second};
    return w;
}

INLINE DotOperand dot_inputs(GLOBAL const INPUT *from) {
    const vint pairs = broadcast_inputs(from);
    const DotOperand x = {pairs << 16 >> 16, pairs >> 16};
    return x;
}

INLINE vint dot(vint sum, DotOperand x, DotOperand w) { return sum + x.first * w.first + x.second * w.second; }
#endif
