// What packed_matmul.cl computes for 4-bit weights, on a processor with an 8-bit dot product. That takes a third
// of the instructions that making a float of each weight does. `a` is in digits, as split_digits.cl writes it.
//
// The codes are unsigned. A word holds the next eight of one column: four in its bytes' low halves, and then four in
// their high halves.
//
//   BYTE_PAIRS  the processor has only AVX2's dot product of two bytes, whose sums are int16

#include "digits.h"
#include "tile.h"

#define MIDDLE 8         // the code that stands for 0, if there is no zero point
#define FETCH_AHEAD 512  // words

// The digits before `first_place` are all zeros.
#define EACH_PLACE(place) UNROLLED for (int place = first_place; place < PLACES; place++)

#if BYTE_PAIRS
#define MAX_RUN 32  // values; each int16 then sums 16 products of at most 15 * 128

INLINE vint add_products(vint sum, vint codes, vint four) {
    vint pairs;
    __asm__("vpmaddubsw %3, %2, %1; vpaddw %1, %0, %0" : "+v"(sum), "=&v"(pairs) : "v"(codes), "v"(four));
    return sum;
}
#else
#define add_products dot
#endif

// Adds the products of a block's next `count` values.
INLINE void add_run(vint sums[PLACES][TILE_VECTORS], GLOBAL const i8 *digits, idx count, int first_place,
                    idx block_size, GLOBAL const i32 *words) {
    for (idx k = 0; k < count; k += 8, words += TILE_COLUMNS) {
        EACH_VECTOR(v) PREFETCH(words + v * LANES + FETCH_AHEAD);
        UNROLLED for (int part = 0; part < 2; part++) {
            vint codes[TILE_VECTORS];
            EACH_VECTOR(v) codes[v] = load_i32(words + v * LANES) >> 4 * part & 0x0f0f0f0f;
            EACH_PLACE(place) {
                const vint four = dot_inputs(digits + place * block_size + k + 4 * part);
                EACH_VECTOR(v) sums[place][v] = add_products(sums[place][v], codes[v], four);
            }
        }
    }
}

INLINE void add_block(vfloat sums[TILE_VECTORS], GLOBAL const BlockHeader *header, int first_place, idx block_size,
                      GLOBAL const i32 *words, GLOBAL const float *scale, GLOBAL const float *zero) {
    GLOBAL const i8 *digits = (GLOBAL const i8 *)(header + 1);
    vint places[PLACES][TILE_VECTORS];
    EACH_VECTOR(v) {
        places[0][v] = splat_integer(-MIDDLE * header->low), places[1][v] = splat_integer(0);
        places[2][v] = splat_integer(-MIDDLE * header->high);
    }
#if BYTE_PAIRS
    for (idx k = 0; k < block_size; k += MAX_RUN) {
        vint runs[PLACES][TILE_VECTORS];
        EACH_PLACE(place) EACH_VECTOR(v) runs[place][v] = splat_integer(0);
        add_run(runs, digits + k, MIN(block_size - k, MAX_RUN), first_place, block_size, words + k / 8 * TILE_COLUMNS);
        EACH_PLACE(place) EACH_VECTOR(v)
            places[place][v] += X86_BINARY(vint, "vpmaddwd", runs[place][v], splat_integer(0x00010001));
    }
#else
    add_run(places, digits, block_size, first_place, block_size, words);
#endif
    EACH_VECTOR(v) {
        vfloat sum = first_place ? TO_FLOATS(places[2][v]) * 65536.0f
                                 : TO_FLOATS(places[2][v] * 256 + places[1][v]) * 256.0f + TO_FLOATS(places[0][v]);
        if (ZEROS) sum -= header->total * load(zero + v * LANES);
        sums[v] += sum * header->unit * load(scale + v * LANES);
    }
}

KERNEL void digit_matmul(idx task, GLOBAL const i8 *restrict a, GLOBAL const i32 *restrict codes,
                         GLOBAL const float *scales, GLOBAL const float *zeros, GLOBAL RESULT *restrict y,
                         Layout layout, idx rows, idx columns, idx k_size, idx block_size,
                         idx block_rows AND_OPERANDS) {
    const TaskRange range = task_range(task, rows, columns, block_rows);
    SEEK_OPERANDS(layout, range.outer)
    const Strided out = locate(layout, OWN(0), range.outer);
    const idx blocks = (k_size + block_size - 1) / block_size;

    for (idx row = range.first_row; row < range.last_row; row++) {
        vfloat sums[TILE_VECTORS];
        EACH_VECTOR(v) sums[v] = splat(0.0f);
        for (idx block = 0; block < blocks; block++) {
            const idx at = (range.panel * blocks + block) * TILE_COLUMNS;
            GLOBAL const BlockHeader *header =
                (GLOBAL const BlockHeader *)(a + (row * blocks + block) * block_bytes(block_size));
            GLOBAL const i32 *words = codes + at * (block_size / 8);
            EACH_VECTOR(v) PREFETCH(scales + at + v * LANES + FETCH_AHEAD / 4);
            if (header->low)
                add_block(sums, header, 0, block_size, words, scales + at, zeros + at);
            else  // one digit holds each value, as when a layer has rounded its input to 8 bits
                add_block(sums, header, PLACES - 1, block_size, words, scales + at, zeros + at);
        }
        const idx first = range.panel * TILE_COLUMNS;
        STORE_BLOCK(1, TILE_VECTORS, sums[v], row, 1, y, out, first, columns - first)
    }
}
