// Ways to combine two values, besides SUM. MAXIMUM and MINIMUM pass on a NaN from either side.

#define REPLACE(a, b) (b)
#define PRODUCT(a, b) ((a) * (b))
#define MAXIMUM_OF_SCALARS(a, b) ((a) > (b) || (a) != (a) ? (a) : (b))
#define MINIMUM_OF_SCALARS(a, b) ((a) < (b) || (a) != (a) ? (a) : (b))

// These two take vectors as well.
#define MAXIMUM(a, b) pick(((a) > (b)) | ((a) != (a)), a, b)
#define MINIMUM(a, b) pick(((a) < (b)) | ((a) != (a)), a, b)
