// Floats as three signed bytes each, so that 8-bit dot products can multiply them at nearly full precision.
//
// A block of values shares a unit, which is a power of two. Each value is rounded to an integer number of
// units, the largest to between 2^22 and 2^23, and that integer is written in base 256 with signed digits.
// In memory a block is a `BlockHeader`, and then all its low digits, its middle ones and its high ones.

#define PLACES 3

typedef struct {
    float unit;     // NaN if some value is not finite
    float total;    // of the values, in units
    i32 low, high;  // the same total, exactly: low + 65536 * high
} BlockHeader;

INLINE idx block_bytes(idx block_size) { return sizeof(BlockHeader) + PLACES * block_size; }
