// Instructions that C compilers do not generate from portable vector code. Each use has a portable
// alternative beside it.
//
// They are inline assembly, which gcc and clang read alike, because <immintrin.h> takes longer to
// compile than a kernel does.

#if !defined(__OPENCL_VERSION__) && LANES > 1
#if defined(__AVX2__)
#define X86
#define X86_BINARY(Result, instruction, a, b) \
    ({ Result made; __asm__(instruction " %2, %1, %0" : "=v"(made) : "v"(a), "v"(b)); made; })

#ifndef __SANITIZE_ADDRESS__  // which cannot see the memory that assembly touches
#define X86_WIDENING(instruction, from) \
    ({ vint made; __asm__(instruction " %1, %0" : "=v"(made) : "m"(*(const u8(*)[sizeof *from * LANES])from)); made; })

#if defined(__AVX512BW__) && defined(__AVX512VL__)
#define MASKED_STORES 1
#define X86_STORE_SOME(instruction, to, x, count)                                             \
    __asm__(instruction " %1, %0%{%2%}" : "+m"(*(u8(*)[sizeof *to * LANES])to) : "v"(x), \
            "Yk"((u16)((1u << (count < LANES ? count : LANES)) - 1)))
#endif
#endif
#elif defined(__aarch64__)
#define ARM
#endif
#endif

#ifndef MASKED_STORES
#define MASKED_STORES 0
#endif
