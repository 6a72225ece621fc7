/* A call's route: which loop runs and how the work is cut, as pure functions that need no device.
 *
 * Elements move in *packs* of 16 bytes along the innermost dim. Rows have kernels of their own.
 * The other three loops are passes over a tiling, which divides the plan's dims in two. Those of a
 * *cell* are kept, and each cell has a result of its own. Those of the *span* are walked. A cell is
 * a group, a part of one, or the elements that share one parameter.
 *
 * In planes the innermost dim belongs to the span, so a pack lies in one cell. In columns and
 * across each of its lanes is in another cell. The cells of a pack are a *strip*, and a *team* of
 * threads walks a strip's span, a pack to a *step*. Each thread holds a *run* of packs on chip. A
 * long span is cut into *splits*, a block to each. */
#ifndef NORMKIT_CUDA_ROUTE_H
#define NORMKIT_CUDA_ROUTE_H

extern "C" {
#include "plan/arguments.h"
}

namespace normkit {

constexpr int WARP = 32;
constexpr int BLOCK = 256;
constexpr int PACK_BYTES = 16;
constexpr int TERMS_BYTES = 120;
/* The 99 KB that one block may have on sm_86 and sm_89 is the least of any supported card. */
constexpr int MOST_SHARED_BYTES = 99 * 1024;
constexpr int64_t MOST_ELEMENTS = INT64_C(1) << 40;

/* The blocks that a multiprocessor has registers for. Columns keep terms or sums for each lane. */
constexpr int plain_resident_blocks(bool columns) { return columns ? 2 : 3; }

constexpr uint32_t DATA = BIT(GAMMA) - 1;
constexpr uint32_t PARAMETERS = BIT(GAMMA) | BIT(BETA);

/* An element's four coordinates. Each stands for a set of dims, in row-major order. */
enum Index { CELL_OUTER, CELL_INNER, SPAN_OUTER, SPAN_INNER, INDICES };

/* Where the parts of a block's shared memory start, in bytes. The runs of x come first. */
struct SharedLayout {
    int dy, lanes, terms, exchange;
    int size;
};

struct Tiling {
    uint32_t dims[INDICES];
    int64_t extents[INDICES];
    normkit_dtype held;   /* The type of the packs on chip. */
    int lanes;            /* Elements in a pack. Arithmetic is in f64 if 2, otherwise in f32. */
    bool columns;         /* Or across. */
    int team, team_shift; /* A power of two, and its exponent. */
    int run, buffers;     /* Two buffers, unless a split is one run. */
    int members;          /* A power of two: the team's first threads, which have all the steps. */
    int slices;           /* The warps that they reach into. */
    int64_t strips, inner_strips;
    int64_t steps, inner_steps;
    int64_t splits, split_steps;
    int64_t blocks; /* One for each *tile*: a split of as many strips as a block has teams. */
    SharedLayout shared;

    uint32_t cell_dims() const { return dims[CELL_OUTER] | dims[CELL_INNER]; }
    uint32_t span_dims() const { return dims[SPAN_OUTER] | dims[SPAN_INNER]; }
};

/* A thread of a rows kernel holds so many packs of a row. Fewer would make its share of the team's
 * sums large, and more would not leave registers for dgamma and dbeta. */
constexpr int ROW_PACKS = 4;
constexpr int MOST_ROW_THREADS = 512;
/* The threads of a rows kernel that a multiprocessor has registers for: 80 each in forward, 128 in
 * backward or with `steps`, and in backward with a gate 168, or 255 for 16-bit data. */
constexpr int resident_row_threads(bool backward, uint32_t steps, int lanes) {
    if (backward && steps) return lanes == 8 ? 256 : 384;
    return backward || steps ? 512 : 768;
}
/* What a block keeps of each of its rows. Their number bounds the f32 sums down a column. */
constexpr int ROW_BYTES = 80, MOST_BLOCK_ROWS = 512;

/* A block's shared memory. It starts with the packs of x, dy, the residual, dsum and the gate. */
struct RowsLayout {
    int staged_operands, wide_parameters;       /* How many there are. */
    int parameters, exchange, has_doubts, rows; /* Where they start, in bytes. */
    int size;
};

/* The launch of a rows kernel. A *set* of rows shares gamma and beta, and a block takes some
 * neighbouring rows of one set, as many at a time as it has teams. */
struct Rows {
    int team; /* A power of two up to a warp, or whole warps. */
    int teams, threads;
    int packs;      /* In a row. */
    uint32_t step;  /* The bytes between a thread's packs. */
    bool centered;  /* The call has a mean, beta or dbeta. */
    uint32_t steps; /* Those of the roles GATE and Y_SCALE that it has. */
    int tables;     /* Of parts of dgamma and dbeta in the workspace, with a row for each block. */
    int block_rows;
    int64_t set_rows, set_blocks, blocks;
    RowsLayout shared;
};

/* Places in the workspace, in bytes from its first aligned one; UNUSED if the call has no need. */
constexpr int64_t UNUSED = -1;
constexpr int64_t WORKSPACE_ALIGNMENT = 16;
struct WorkspaceLayout {
    int64_t moments = UNUSED, terms = UNUSED, sums = UNUSED; /* A record for each group. */
    int64_t group_parts = UNUSED, parameter_parts = UNUSED;  /* For each cell and split. */
    int64_t column_parts = UNUSED;
    int64_t size = 0;
};

/* As on the CPU. Across is columns with a gamma or beta that varies down them. */
enum class Loop { ROWS, PLANES, COLUMNS, ACROSS };

struct Route {
    Loop loop;
    bool measures; /* The statistics come from x, by the `measuring` tiling. */
    bool sums;     /* Backward needs the groups' sums from this call's dy. */
    /* Whether a block sees whole groups in those two passes, and so needs no merge. */
    bool measures_whole, sums_whole;
    bool parameter_pass; /* dgamma and dbeta cannot come from the main pass. */
    Tiling measuring, main, parameters;
    Tiling writing; /* As `main`, for a pass that sums nothing. */
    Rows rows;      /* In that loop, it takes the place of the main pass. */
    WorkspaceLayout workspace;
};

/* The merging of `items` records into each of `results`, a team to each. */
struct Fold {
    uint32_t result_dims, item_dims;
    int64_t results, items, splits;
    int team;
    int64_t blocks;
    int64_t cell_strides[MAX_DIMS];
};

/* The plan's TOTAL_INDEX is free for this back end to number the groups with. */
constexpr role GROUP = TOTAL_INDEX;

uint32_t kept_dims(const plan &call);
int64_t count_of(const plan &call, uint32_t dims);
/* Whether gamma or beta varies along any of `dims`. */
bool parameters_vary(const plan &call, uint32_t dims);
/* Numbers the elements of `dims` in row-major order, `size` apart. */
operand numbering(const plan &call, uint32_t dims, int64_t size);

/* `few_blocks` gives each block as much work as it may have, as in a tensor too large to test. */
Route route_of(const plan &call, bool few_blocks = false);
/* Cells run over `cell_dims`, with `splits` records each; results over `result_dims`. */
Fold fold_of(const plan &call, uint32_t cell_dims, uint32_t result_dims, int64_t splits);

} // namespace normkit

#endif
