// What the kernel bodies need, in OpenCL C. prelude_c.h is its counterpart.

typedef char i8;
typedef uchar u8;
typedef short i16;
typedef ushort u16;
typedef int i32;
typedef uint u32;
typedef long i64;
typedef ulong u64;

#ifdef NO_DOUBLES  // the device has them, and gets them wrong
#undef cl_khr_fp64
#endif

#define GLOBAL __global
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("unroll")
#define SQUARE_ROOT sqrt
#define LOGARITHM log
#define LANEWISE(function, x) function(x)
#define LANEWISE2(function, x, y) function(x, y)

#ifdef GPU  // plain OpenCL C 1.2, with one lane
#define LOCAL __local
#define ITEM ((int)get_local_id(0))
#define WAIT_FOR_GROUP barrier(CLK_LOCAL_MEM_FENCE)
#define as_i32(x) as_int(x)
#define as_u32(x) as_uint(x)
#define REINTERPRET(from, to, x) as_##to((from)(x))
#else
#define REINTERPRET(from, to, x) (((union { from in; to out; }){x}).out)
#endif

#if !defined(GPU) && defined(__clang__) && (defined(__x86_64__) || defined(__aarch64__))
#define NATIVE_CPU
#define PREFETCH(address) __builtin_prefetch((const void *)(size_t)(address), 0, 2)
#else
#define PREFETCH(address)
#endif

#if LANES > 1
#define JOIN(a, b) a##b
#define WIDE(name, lanes) JOIN(name, lanes)
typedef WIDE(float, LANES) vfloat;
typedef WIDE(int, LANES) vint;

#ifdef NATIVE_CPU  // PoCL's vloadn and vstoren are several times slower than a cast
typedef float unaligned __attribute__((ext_vector_type(LANES), aligned(4)));
INLINE vfloat load(GLOBAL const float *from) { return *(GLOBAL const unaligned *)from; }
INLINE void store(GLOBAL float *to, vfloat x) { *(GLOBAL unaligned *)to = x; }
INLINE vfloat pick(vint mask, vfloat a, vfloat b) { return mask ? a : b; }
#define TO_FLOATS(x) __builtin_convertvector(x, vfloat)
#define TO_INTEGERS(x) __builtin_convertvector(x, vint)
#define LOAD_INTEGERS(type, from)                                               \
    ({ typedef type Stored __attribute__((ext_vector_type(LANES), aligned(1))); \
       TO_INTEGERS(*(GLOBAL const Stored *)(from)); })
#else
INLINE vfloat load(GLOBAL const float *from) { return WIDE(vload, LANES)(0, from); }
INLINE void store(GLOBAL float *to, vfloat x) { WIDE(vstore, LANES)(x, 0, to); }
INLINE vfloat pick(vint mask, vfloat a, vfloat b) { return select(b, a, mask); }
#define TO_FLOATS(x) WIDE(convert_float, LANES)(x)
#define TO_INTEGERS(x) WIDE(convert_int, LANES)(x)
#define LOAD_INTEGERS(type, from) TO_INTEGERS(WIDE(vload, LANES)(0, from))
#endif
#define ZERO_LANES (0)
INLINE vfloat splat(float x) { return (vfloat)(x); }
INLINE vint bits_of(vfloat x) { return WIDE(as_int, LANES)(x); }
INLINE vfloat from_bits(vint x) { return WIDE(as_float, LANES)(x); }
#endif
