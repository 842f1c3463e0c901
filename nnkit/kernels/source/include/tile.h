// The register tile of a matmul: TILE_ROWS rows by TILE_VECTORS vectors of sums. The weights are split
// into panels, each as wide as a tile.
//
// With INT8_DOT the weights are int8, and each step of the inner loop advances k by K_PER_STEP. See int8_dot.h.
// With BYTE_PLANES too, they are an ordinary matrix of int8 or int16, and the input is int16.

#include "accumulator.h"
#if INT8_DOT
#include "int8_dot.h"
#else
#define K_PER_STEP 1
#endif

#define TILE_COLUMNS (TILE_VECTORS * LANES)
#define LINE_BYTES 64
#define FETCHED_LINES (TILE_COLUMNS > 32 ? 2 : 1)  // at each step
#define EACH_ROW(r) UNROLLED for (int r = 0; r < TILE_ROWS; r++)
#define EACH_VECTOR(v) UNROLLED for (int v = 0; v < TILE_VECTORS; v++)

// Float sums of integers are moved into int32 sums before they grow large enough to round. With
// LONG_CARRIES, int32 sums are moved into int64 sums before they can wrap.
#define CARRIES ((INTEGER_RESULT && !INTEGER_ACC) || LONG_CARRIES)

typedef struct {
    vacc at[TILE_ROWS][TILE_VECTORS];
#if CARRIES
    vresult carried[TILE_ROWS][TILE_VECTORS];
    idx terms;  // in each of the sums in `at`
#endif
} Tile;

// A task is one panel of TILE_COLUMNS columns, for one block of rows of one outer index.
typedef struct {
    idx outer, first_row, last_row, panel, panels;
} TaskRange;

INLINE TaskRange task_range(idx task, idx rows, idx columns, idx block_rows) {
    const idx panels = (columns + TILE_COLUMNS - 1) / TILE_COLUMNS, blocks = (rows + block_rows - 1) / block_rows;
    const idx first_row = task / panels % blocks * block_rows;
    const TaskRange range = {task / panels / blocks, first_row, MIN(first_row + block_rows, rows),
                             task % panels, panels};
    return range;
}

// Weights that outgrow the cache arrive from memory too slowly for the first tile that needs them. So
// the tiles of one panel fetch the next, which follows it in memory, a little at each step.
typedef struct {
    GLOBAL const WEIGHT *at;
    idx step;
} Lookahead;

INLINE Lookahead look_ahead(GLOBAL const WEIGHT *next_panel, TaskRange range) {
    const idx tiles = (range.last_row - range.first_row + TILE_ROWS - 1) / TILE_ROWS;
    const idx used = TILE_COLUMNS * K_PER_STEP, most = FETCHED_LINES * LINE_BYTES / sizeof(WEIGHT);
    const Lookahead ahead = {next_panel, MIN((used + tiles - 1) / tiles, most)};
    return ahead;
}

INLINE void fetch_ahead(Lookahead *ahead) {
    UNROLLED for (int i = 0; i < FETCHED_LINES; i++) PREFETCH((GLOBAL const u8 *)ahead->at + i * LINE_BYTES);
    ahead->at += ahead->step;
}

// Fetches the lines that a tile's epilogue will read and write, so that they arrive while it multiplies.
#define FETCH_FOR_EPILOGUE(y, out, first_row, range)                     \
    if (range.panels > 1) {                                              \
        const idx first_column = range.panel * TILE_COLUMNS;             \
        ROLLED for (idx r = first_row; r < first_row + TILE_ROWS; r++) { \
            FETCH_LINES(y + out.start + r * out.row + first_column)      \
            OPERANDS(FETCH_DENSE_OPERAND, r, first_column)               \
        }                                                                \
    }
#define FETCH_LINES(at) UNROLLED for (int i = 0; i < TILE_COLUMNS; i += LINE_BYTES / sizeof *(at)) PREFETCH(at + i);
#define FETCH_DENSE_OPERAND(n, type, access, r, c) \
    if (!IS_HOISTED_##access) FETCH_LINES(operand##n + where##n.start + (r) * where##n.row + (c) * where##n.column)

// The height of the next tile, when `left` rows remain. While `left` is no multiple of TILE_ROWS, tiles have
// one row fewer: with TILE_ROWS 6, 16 rows go as 5 + 5 + 6. A padded last tile would waste multiplications.
INLINE idx tile_height(idx left) { return left % TILE_ROWS ? MIN(left, TILE_ROWS - 1) : TILE_ROWS; }

INLINE void clear(Tile *sums) {
    EACH_ROW(r) EACH_VECTOR(v) sums->at[r][v] = splat_acc(0);
#if CARRIES
    EACH_ROW(r) EACH_VECTOR(v) sums->carried[r][v] = (vresult)ZERO_LANES;
    sums->terms = 0;
#endif
}

// sums[r] += rows[r][k] * weights[k], for each r below `height` and each k from `first` up to `end`.
INLINE void multiply_add(Tile *sums, GLOBAL const INPUT *rows[TILE_ROWS], GLOBAL const WEIGHT *weights, idx step,
                         idx first, idx end, Lookahead *ahead, const int height) {
    weights += first * step;
#if INT8_DOT && !BYTE_PLANES
    for (idx k = first; k < end; k += K_PER_STEP, weights += K_PER_STEP * step) {
        fetch_ahead(ahead);
        DotOperand w[TILE_VECTORS];
        EACH_VECTOR(v) w[v] = dot_weights(weights + v * LANES * K_PER_STEP);
        EACH_ROW(r) if (r < height) {
            const DotOperand x = dot_inputs(rows[r] + k);
            EACH_VECTOR(v) sums->at[r][v] = dot(sums->at[r][v], x, w[v]);
        }
    }
#else
    for (idx k = first; k < end; k++, weights += step) {
        fetch_ahead(ahead);
        vacc w[TILE_VECTORS];
        EACH_VECTOR(v) w[v] = LOAD_ACC(WEIGHT, weights + v * LANES);
        EACH_ROW(r) if (r < height) {
            const vacc x = splat_acc(rows[r][k]);
            EACH_VECTOR(v) sums->at[r][v] += x * w[v];
        }
    }
#endif
}

#if CARRIES
// Moves the sums, times 2^place, into `carried`.
INLINE void carry(Tile *sums, i32 place) {
    EACH_ROW(r) EACH_VECTOR(v) sums->carried[r][v] += RESULT_OF(sums->at[r][v]) << place, sums->at[r][v] = splat_acc(0);
    sums->terms = 0;
}
#endif

#if BYTE_PLANES
#define TOTAL(sums, r, v) (sums).carried[r][v]
#elif CARRIES
#define TOTAL(sums, r, v) ((sums).carried[r][v] + RESULT_OF((sums).at[r][v]))
#else
#define TOTAL(sums, r, v) RESULT_OF((sums).at[r][v])
#endif

#if BYTE_PLANES
// Adds to the int64 sums the products with one byte of each weight: the one at `place`, of which `mask` is kept.
INLINE void multiply_add_plane(Tile *sums, GLOBAL const INPUT *rows[TILE_ROWS], GLOBAL const WEIGHT *weights, idx step,
                               idx first, idx end, i32 place, i32 mask) {
    for (idx k = first; k < end; k += 2) {
        const int is_pair = k + 1 < end;
        GLOBAL const WEIGHT *upper = weights + k * step, *lower = is_pair ? upper + step : upper;
        DotOperand w[TILE_VECTORS];
        EACH_VECTOR(v) w[v] = dot_weights_of((LOAD_LANES(WEIGHT, upper + v * LANES) >> place) & mask,
                                             (LOAD_LANES(WEIGHT, lower + v * LANES) >> place) & (is_pair ? mask : 0));
        EACH_ROW(r) {
            const DotOperand x = dot_inputs(rows[r] + k);
            EACH_VECTOR(v) sums->at[r][v] = dot(sums->at[r][v], x, w[v]);
        }
    }
    carry(sums, place);
}
#endif

// As `multiply_add`, for each k below `k_size`.
INLINE void accumulate(Tile *sums, GLOBAL const INPUT *rows[TILE_ROWS], GLOBAL const WEIGHT *weights, idx step,
                       idx k_size, Lookahead *ahead, idx height) {
#if BYTE_PLANES
    const idx terms = EXACT_TERMS / 2;  // a low byte has no sign, and so is up to twice as large as an int8
    const i32 top = 8 * (sizeof(WEIGHT) - 1);
    for (idx first = 0; first < k_size; first += terms)
        ROLLED for (i32 place = top; place >= 0; place -= 8)
            multiply_add_plane(sums, rows, weights, step, first, MIN(first + terms, k_size), place,
                               place == top ? -1 : 255);
#elif CARRIES
    for (idx first = 0; first < k_size; first += EXACT_TERMS) {
        const idx count = MIN(k_size - first, EXACT_TERMS);
        if (sums->terms + count > EXACT_TERMS) carry(sums, 0);
        sums->terms += count;
        multiply_add(sums, rows, weights, step, first, first + count, ahead, TILE_ROWS);
    }
#else
    if (TILE_ROWS == 1 || height == TILE_ROWS)
        multiply_add(sums, rows, weights, step, 0, k_size, ahead, TILE_ROWS);
    else
        multiply_add(sums, rows, weights, step, 0, k_size, ahead, TILE_ROWS - 1);
#endif
}

// Applies the epilogue and stores the tile. ROW, an expression in `r`, is where each of its rows goes.
#define STORE_TILE(sums, y, out, ROW, height, range, columns)                                                \
    STORE_BLOCK(TILE_ROWS, TILE_VECTORS, TOTAL(sums, r, v), ROW, height, y, out, range.panel * TILE_COLUMNS, \
                columns - range.panel * TILE_COLUMNS)
