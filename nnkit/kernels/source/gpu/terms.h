// The arithmetic of products and sliding windows.
//
//   INPUT, WEIGHT   the elements in memory
//   WHOLE           whether the terms are int32, with sums that wrap, or float
//   SMALL           whether whole factors fit 24 bits, which most GPUs multiply faster

#if WHOLE
typedef i32 Term;
INLINE Term added(Term a, Term b) { return as_int((u32)a + (u32)b); }
INLINE Term times(Term a, Term b) { return SMALL ? mul24(a, b) : as_int((u32)a * (u32)b); }
#define WITH_PRODUCT(sum, a, b) added(sum, times(a, b))
#else
typedef float Term;
INLINE Term added(Term a, Term b) { return a + b; }
#define WITH_PRODUCT(sum, a, b) ((sum) + (a) * (b))
#endif
