// The register tile of a matrix product: TILE_ROWS rows by TILE_VECTORS vectors of sums.

#include "formula.h"

#define TILE_COLUMNS (TILE_VECTORS * LANES)
#define EACH_ROW(r) UNROLLED for (int r = 0; r < TILE_ROWS; r++)
#define EACH_VECTOR(v) UNROLLED for (int v = 0; v < TILE_VECTORS; v++)

typedef struct {
    vfloat at[TILE_ROWS][TILE_VECTORS];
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
    GLOBAL const float *at;
    idx step;
} Lookahead;

INLINE Lookahead look_ahead(GLOBAL const float *next_panel, Share share) {
    const idx tiles = (share.last_row - share.first_row + TILE_ROWS - 1) / TILE_ROWS;
    const Lookahead ahead = {next_panel, MIN((TILE_COLUMNS + tiles - 1) / tiles, 16)};
    return ahead;
}

INLINE void clear(Tile *sums) {
    EACH_ROW(r) EACH_VECTOR(v) sums->at[r][v] = splat(0.0f);
}

// sums[r] += rows[r][k] * weights[k], for each k below `depth`.
INLINE void accumulate(Tile *sums, GLOBAL const float *rows[TILE_ROWS], GLOBAL const float *weights, idx step,
                       idx depth, Lookahead *ahead) {
    for (idx k = 0; k < depth; k++, weights += step, ahead->at += ahead->step) {
        PREFETCH(ahead->at);
        vfloat w[TILE_VECTORS];
        EACH_VECTOR(v) w[v] = load(weights + v * LANES);
        EACH_ROW(r) {
            const vfloat x = splat(rows[r][k]);
            EACH_VECTOR(v) sums->at[r][v] += x * w[v];
        }
    }
}

// Applies the epilogue and stores the tile. It works on a copy, in a loop: `sums` stays in registers
// only while all its indices are constants, and an unrolled epilogue would take long to compile.
#define FINISH_TILE(sums, y, out, first_row, share, columns)                                         \
    do {                                                                                             \
        Tile done;                                                                                   \
        EACH_ROW(r) EACH_VECTOR(v) done.at[r][v] = sums.at[r][v];                                    \
        const idx start = share.panel * TILE_COLUMNS, width = MIN(columns - start, TILE_COLUMNS);    \
        for (idx r = 0; r < MIN(share.last_row - first_row, TILE_ROWS); r++) {                       \
            GLOBAL float *line = y + out.start + (first_row + r) * out.row + start;                  \
            for (idx v = 0; v * LANES < width; v++) {                                                \
                const vfloat value = FORMULA(done.at[r][v], first_row + r, start + v * LANES);       \
                store_some(line + v * LANES, value, width - v * LANES);                              \
            }                                                                                        \
        }                                                                                            \
    } while (0)
