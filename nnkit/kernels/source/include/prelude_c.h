// What the kernel bodies need, in C with GCC's vector extensions. prelude_opencl.h is its counterpart.

typedef __INT8_TYPE__ i8;
typedef __UINT8_TYPE__ u8;
typedef __INT16_TYPE__ i16;
typedef __UINT16_TYPE__ u16;
typedef __INT32_TYPE__ i32;
typedef __UINT32_TYPE__ u32;
typedef __INT64_TYPE__ i64;
typedef __UINT64_TYPE__ u64;

#define GLOBAL
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 32")
#define INFINITY __builtin_inff()
#define PREFETCH(address) __builtin_prefetch(address, 0, 2)
#define REINTERPRET(from, to, x) (((union { from in; to out; }){x}).out)
#define SQUARE_ROOT __builtin_sqrtf
#define LOGARITHM __builtin_logf

#if LANES == 1
#define LANEWISE(function, x) __builtin_##function##f(x)
#define LANEWISE2(function, x, y) __builtin_##function##f(x, y)
#else
typedef float vfloat __attribute__((vector_size(4 * LANES)));
typedef i32 vint __attribute__((vector_size(4 * LANES)));
typedef float unaligned __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

INLINE vfloat load(const float *from) { return *(const unaligned *)from; }
INLINE void store(float *to, vfloat x) { *(unaligned *)to = x; }
INLINE vfloat splat(float x) { return x - (vfloat){0}; }
INLINE vint bits_of(vfloat x) { return (vint)x; }
INLINE vfloat from_bits(vint x) { return (vfloat)x; }
INLINE vfloat pick(vint mask, vfloat a, vfloat b) { return (vfloat)((mask & (vint)a) | (~mask & (vint)b)); }

#define ZERO_LANES {0}
#define TO_FLOATS(x) __builtin_convertvector(x, vfloat)
#define TO_INTEGERS(x) __builtin_convertvector(x, vint)
// GCC makes one instruction of this loop, and dozens of a __builtin_convertvector from bytes.
#define LOAD_INTEGERS(type, from) \
    ({ vint each; UNROLLED for (int i = 0; i < LANES; i++) each[i] = (from)[i]; each; })

#define LANEWISE(function, x) \
    ({ vfloat each = x; for (int i = 0; i < LANES; i++) each[i] = __builtin_##function##f(each[i]); each; })
#define LANEWISE2(function, x, y) \
    ({ vfloat each = x; for (int i = 0; i < LANES; i++) each[i] = __builtin_##function##f(each[i], y[i]); each; })
#endif
