/* The launch policy: how a plan is cut into work, as pure functions that need no device.
 *
 * A pass divides the plan's dims in two. Those of a *cell* are kept, and each cell has a result of
 * its own. Those of the *span* are walked. A cell is a group, a part of one, or the elements that
 * share one parameter.
 *
 * Elements move in *packs* of 16 bytes along the innermost dim. In *rows* that dim belongs to the
 * span, so a pack lies in one cell. In *columns* each of its lanes is in another cell. The cells of
 * a pack are a *strip*, and a *team* of threads walks a strip's span, a pack to a *step*. Each
 * thread holds a *run* of packs on chip. A long span is cut into *splits*, a block to each. */
#ifndef NORMKIT_CUDA_POLICY_H
#define NORMKIT_CUDA_POLICY_H

extern "C" {
#include "plan/plan.h"
#include "plan/rules.h"
}

namespace normkit {

constexpr int WARP = 32;
constexpr int BLOCK = 256;
constexpr int PACK_BYTES = 16;
constexpr int TERMS_BYTES = 120;
/* The 99 KB that one block may have on sm_86 and sm_89 is the least of any supported card. */
constexpr int MOST_SHARED_BYTES = 99 * 1024;
constexpr int64_t MOST_ELEMENTS = INT64_C(1) << 40;

constexpr uint32_t DATA = BIT(DSKIP + 1) - 1;
constexpr uint32_t PARAMETERS = BIT(GAMMA) | BIT(BETA);

/* An element's four coordinates. Each stands for a set of dims, in row-major order. */
enum Index { CELL_OUTER, CELL_INNER, SPAN_OUTER, SPAN_INNER, INDICES };

/* Where the parts of a block's shared memory start, in bytes. The runs of x come first. */
struct SharedLayout {
    int dy, lanes, terms, exchange;
    int totals, has_parts; /* For column sums. */
    int size;
};

/* Where gamma varies along rows that stay on chip, a block takes several tiles in turn, and adds up
 * their columns for dgamma and dbeta. Each gradient has a table of such sums in the workspace. */
struct ColumnSums {
    int tables; /* 0 if the tiling makes none. */
    int blocks;
    int threads_across; /* A power of two. Each further set of so many has rows of its own. */
    int rows;           /* Of a table. */
};

struct Tiling {
    uint32_t dims[INDICES];
    int64_t extents[INDICES];
    normkit_dtype held; /* The type of the packs on chip. */
    int lanes;          /* Elements in a pack. Arithmetic is in f64 if 2, otherwise in f32. */
    bool columns;
    int team, team_shift; /* A power of two, and its exponent. */
    int run, buffers;     /* Two buffers, unless a split is one run. */
    int members;          /* A power of two: the team's first threads, which have all the steps. */
    int slices;           /* The warps that they reach into. */
    int64_t strips, inner_strips;
    int64_t steps, inner_steps;
    int64_t splits, split_steps;
    int64_t blocks; /* One for each *tile*: a split of as many strips as a block has teams. */
    ColumnSums column_sums;
    SharedLayout shared;

    uint32_t cell_dims() const { return dims[CELL_OUTER] | dims[CELL_INNER]; }
    uint32_t span_dims() const { return dims[SPAN_OUTER] | dims[SPAN_INNER]; }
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

struct Schedule {
    bool measures; /* The statistics come from x, by the `measuring` tiling. */
    bool sums;     /* Backward needs the groups' sums from this call's dy. */
    /* Whether a block sees whole groups in those two passes, and so needs no merge. */
    bool measures_whole, sums_whole;
    bool parameter_pass; /* dgamma and dbeta cannot come from the main pass. */
    Tiling measuring, main, parameters;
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
Schedule schedule_of(const plan &call, bool few_blocks = false);
/* Cells run over `cell_dims`, with `splits` records each; results over `result_dims`. */
Fold fold_of(const plan &call, uint32_t cell_dims, uint32_t result_dims, int64_t splits);

} // namespace normkit

#endif
