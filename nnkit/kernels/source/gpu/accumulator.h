// The accumulator of a matmul or a sliding window.
//
//   INPUT, WEIGHT   the types of the elements in memory
//   INTEGER_ACC     whether it is int32, with sums that wrap, or float
//   FITS_24_BITS    whether integer factors fit 24 bits, which most GPUs multiply faster

#if INTEGER_ACC
typedef i32 Acc;
INLINE Acc added(Acc a, Acc b) { return as_int((u32)a + (u32)b); }
INLINE Acc times(Acc a, Acc b) { return FITS_24_BITS ? mul24(a, b) : as_int((u32)a * (u32)b); }
#define MULTIPLY_ADD(sum, a, b) added(sum, times(a, b))
#else
typedef float Acc;
INLINE Acc added(Acc a, Acc b) { return a + b; }
#define MULTIPLY_ADD(sum, a, b) ((sum) + (a) * (b))
#endif
