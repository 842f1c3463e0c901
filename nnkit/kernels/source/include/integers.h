// Vectors of int32 lanes. Every integer type of up to 32 bits is widened to them, and a bool is 0 or 1.

#if LANES > 1
INLINE vint splat_integer(i32 x) { return x - (vint)ZERO_LANES; }
INLINE vint pick_integers(vint mask, vint a, vint b) { return (mask & a) | (~mask & b); }

#ifdef X86
INLINE vint max_i32(vint a, vint b) { return X86_BINARY(vint, "vpmaxsd", a, b); }
INLINE vint min_i32(vint a, vint b) { return X86_BINARY(vint, "vpminsd", a, b); }
#elif defined(__OPENCL_VERSION__)
INLINE vint max_i32(vint a, vint b) { return a > b ? a : b; }
INLINE vint min_i32(vint a, vint b) { return a < b ? a : b; }
#else
INLINE vint max_i32(vint a, vint b) { return pick_integers(a > b, a, b); }
INLINE vint min_i32(vint a, vint b) { return pick_integers(a < b, a, b); }
#endif

#ifdef X86_WIDENING
#define WIDENED(type, instruction, from) X86_WIDENING(instruction, from)
#else
#define WIDENED(type, instruction, from) LOAD_INTEGERS(type, from)
#endif

#if MASKED_STORES
#define NARROWED(type, instruction, to, x, count) X86_STORE_SOME(instruction, to, x, count)
#else
typedef union {
    vint vector;
    i32 lane[LANES];
} IntegerLanes;

#if defined(X86) && LANES == 8
// Stores a whole vector as bytes, if that is the `size` wanted. gcc takes a dozen instructions over it.
INLINE int store_bytes(void *to, vint x, idx size) {
    if (size != 1) return 0;
    const vint low_bytes = splat_integer(0x0c080400), both_halves = {0, 4};
    const vint picked = X86_BINARY(vint, "vpshufb", x, low_bytes);
    const vint packed = X86_BINARY(vint, "vpermd", both_halves, picked);
    const i64 word = ((i64 __attribute__((vector_size(32))))packed)[0];
    __builtin_memcpy(to, &word, sizeof word);
    return 1;
}
#else
#define store_bytes(to, x, size) 0
#endif

#define NARROWED(type, instruction, to, x, count)                             \
    if (count < LANES) {                                                      \
        const IntegerLanes lanes = {x};                                       \
        for (int i = 0; i < count; i++) to[i] = (type)lanes.lane[i];          \
    } else if (!store_bytes(to, x, sizeof(type))) {                           \
        const IntegerLanes lanes = {x};                                       \
        UNROLLED for (int i = 0; i < LANES; i++) to[i] = (type)lanes.lane[i]; \
    }
#endif

// For each type: load_TYPE, splat_TYPE and store_TYPE, which stores the low bits of the first `count` lanes.
#define NARROW_TYPE(type, widen, narrow)                                                    \
    INLINE vint load_##type(GLOBAL const type *from) { return WIDENED(type, widen, from); } \
    INLINE vint splat_##type(type x) { return splat_integer(x); }                           \
    INLINE void store_##type(GLOBAL type *to, vint x, idx count) { NARROWED(type, narrow, to, x, count); }
#define WORD_TYPE(type)                                                                                    \
    INLINE vint load_##type(GLOBAL const type *from) { return bits_of(load((GLOBAL const float *)from)); } \
    INLINE vint splat_##type(type x) { return splat_integer(x); }                                          \
    INLINE void store_##type(GLOBAL type *to, vint x, idx count) {                                         \
        store_some((GLOBAL float *)to, from_bits(x), count);                                               \
    }

NARROW_TYPE(i8, "vpmovsxbd", "vpmovdb")
NARROW_TYPE(u8, "vpmovzxbd", "vpmovdb")
NARROW_TYPE(i16, "vpmovsxwd", "vpmovdw")
NARROW_TYPE(u16, "vpmovzxwd", "vpmovdw")
WORD_TYPE(i32)
WORD_TYPE(u32)
#define load_float load
#define splat_float splat
#define store_float store_some

#define TYPED(verb, type) verb##type
#define LOAD_LANES(type, from) TYPED(load_, type)(from)
#define SPLAT_LANES(type, x) TYPED(splat_, type)(x)
#define STORE_LANES(type, to, x, count) TYPED(store_, type)(to, x, count)
#define LANES_OF(type) TYPED(lanes_of_, type)
typedef vfloat lanes_of_float;
typedef vint lanes_of_i8, lanes_of_u8, lanes_of_i16, lanes_of_u16, lanes_of_i32, lanes_of_u32;
#else
#define LOAD_LANES(type, from) (*(from))
#define SPLAT_LANES(type, x) (x)
#define STORE_LANES(type, to, x, count) (*(to) = (x))
#define LANES_OF(type) type
#endif
