// The register tile of a matrix product: TILE_ROWS rows by TILE_VECTORS vectors of sums.

#include "terms.h"

#define TILE_COLUMNS (TILE_VECTORS * LANES)
#define EACH_ROW(r) UNROLLED for (int r = 0; r < TILE_ROWS; r++)
#define EACH_VECTOR(v) UNROLLED for (int v = 0; v < TILE_VECTORS; v++)

// Float sums of whole numbers are carried over into integers before they can round.
#define CARRIES (INTEGER_RESULT && !INTEGER_TERMS)

typedef struct {
    vterm at[TILE_ROWS][TILE_VECTORS];
#if CARRIES
    vint carried[TILE_ROWS][TILE_VECTORS];
    idx terms;  // in each of the float sums
#endif
} Tile;

// A task is one panel of TILE_COLUMNS columns, for one block of rows of one outer index.
typedef struct {
    idx outer, first_row, last_row, panel, panels;
} Share;

INLINE Share share_of(idx task, idx rows, idx columns, idx block_rows) {
    const idx panels = (columns + TILE_COLUMNS - 1) / TILE_COLUMNS, blocks = (rows + block_rows - 1) / block_rows;
    const idx first_row = task / panels % blocks * block_rows;
    const Share share = {task / panels / blocks, first_row, MIN(first_row + block_rows, rows), task % panels, panels};
    return share;
}

// Weights that outgrow the cache arrive from memory too slowly for the first tile that needs them. So
// the tiles of one panel fetch the next, which follows it in memory, a little at each step.
typedef struct {
    GLOBAL const WEIGHT *at;
    idx step;
} Lookahead;

INLINE Lookahead look_ahead(GLOBAL const WEIGHT *next_panel, Share share) {
    const idx tiles = (share.last_row - share.first_row + TILE_ROWS - 1) / TILE_ROWS;
    const Lookahead ahead = {next_panel, MIN((TILE_COLUMNS + tiles - 1) / tiles, 64 / (idx)sizeof(WEIGHT))};
    return ahead;
}

INLINE void clear(Tile *sums) {
    EACH_ROW(r) EACH_VECTOR(v) sums->at[r][v] = splat_term(0);
#if CARRIES
    EACH_ROW(r) EACH_VECTOR(v) sums->carried[r][v] = (vint)ZERO_LANES;
    sums->terms = 0;
#endif
}

// sums[r] += rows[r][k] * weights[k], for each k from `first` up to `end`.
INLINE void multiply_add(Tile *sums, GLOBAL const INPUT *rows[TILE_ROWS], GLOBAL const WEIGHT *weights, idx step,
                         idx first, idx end, Lookahead *ahead) {
    weights += first * step;
    for (idx k = first; k < end; k++, weights += step, ahead->at += ahead->step) {
        PREFETCH(ahead->at);
        vterm w[TILE_VECTORS];
        EACH_VECTOR(v) w[v] = LOAD_TERMS(WEIGHT, weights + v * LANES);
        EACH_ROW(r) {
            const vterm x = splat_term(rows[r][k]);
            EACH_VECTOR(v) sums->at[r][v] += x * w[v];
        }
    }
}

#if CARRIES
#define TOTAL(sums, r, v) ((sums).carried[r][v] + RESULT_OF((sums).at[r][v]))
#else
#define TOTAL(sums, r, v) RESULT_OF((sums).at[r][v])
#endif

// The same for each k below `depth`.
INLINE void accumulate(Tile *sums, GLOBAL const INPUT *rows[TILE_ROWS], GLOBAL const WEIGHT *weights, idx step,
                       idx depth, Lookahead *ahead) {
#if CARRIES
    for (idx first = 0; first < depth; first += EXACT_TERMS) {
        const idx count = MIN(depth - first, EXACT_TERMS);
        if (sums->terms + count > EXACT_TERMS) {
            EACH_ROW(r) EACH_VECTOR(v) sums->carried[r][v] = TOTAL(*sums, r, v), sums->at[r][v] = splat_term(0);
            sums->terms = 0;
        }
        sums->terms += count;
        multiply_add(sums, rows, weights, step, first, first + count, ahead);
    }
#else
    multiply_add(sums, rows, weights, step, 0, depth, ahead);
#endif
}

// Applies the epilogue and stores the tile. It works on a copy, in a loop: `sums` stays in registers
// only while all its indices are constants, and an unrolled epilogue would take long to compile.
#define FINISH_TILE(sums, y, out, first_row, share, columns)                                                     \
    do {                                                                                                         \
        vresult done[TILE_ROWS][TILE_VECTORS];                                                                   \
        EACH_ROW(r) EACH_VECTOR(v) done[r][v] = TOTAL(sums, r, v);                                               \
        const idx start = share.panel * TILE_COLUMNS, width = MIN(columns - start, TILE_COLUMNS);                \
        for (idx r = 0; r < MIN(share.last_row - first_row, TILE_ROWS); r++) {                                   \
            GLOBAL RESULT *line = y + out.start + (first_row + r) * out.row + start;                             \
            for (idx v = 0; v * LANES < width; v++)                                                              \
                STORE_RESULT(line + v * LANES, done[r][v], first_row + r, start + v * LANES, width - v * LANES); \
        }                                                                                                        \
    } while (0)
