// `wide` is double where the device has that type. A float32 result that is rounded from it then equals NumPy's.

#if !defined(__OPENCL_VERSION__) && !defined(__OPENCL_C_VERSION__)
typedef double wide;
#define WIDE_EXP __builtin_exp
#elif defined(cl_khr_fp64)
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double wide;
#define WIDE_EXP exp
#else
typedef float wide;
#define WIDE_EXP exp
#endif
