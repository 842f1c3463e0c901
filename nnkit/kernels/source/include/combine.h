// The ways to combine two values, besides SUM. The greatest and the least pass on a NaN from either side.

#define REPLACE(a, b) (b)
#define PRODUCT(a, b) ((a) * (b))
#define GREATEST_OF_SCALARS(a, b) ((a) > (b) || (a) != (a) ? (a) : (b))
#define LEAST_OF_SCALARS(a, b) ((a) < (b) || (a) != (a) ? (a) : (b))

// These two take vectors as well.
#define GREATEST(a, b) pick(((a) > (b)) | ((a) != (a)), a, b)
#define LEAST(a, b) pick(((a) < (b)) | ((a) != (a)), a, b)
