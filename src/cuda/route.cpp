/* Chooses the route. No threshold here has been timed on a GPU; each gives its reasoning.
 *
 * The order in which a group is summed follows from its own span and from x, gamma and beta. The
 * device, the pointers and the batch around a sample play no part, so results repeat. */
#include "cuda/route.h"

#include <algorithm>
#include <cmath>

namespace normkit {
namespace {

/* A thread's packs of x and dy together, where a span stays on chip. Eight keep 128 bytes a thread
 * in flight, and make its share of the merge small. */
constexpr int USUAL_PACKS = 8;
/* Likewise for each of the two buffers of a span that does not. */
constexpr int STREAM_PACKS = 8;
/* Four packs side by side are half a cache line. Wider teams would leave short spans few packs
 * each.
 */
constexpr int LEAST_TEAM = 4;
/* A sample is split into so many blocks, where the route may not look at the size of the batch. */
constexpr int SAMPLE_BLOCKS = 32;
/* An H100's. The device is not asked, since the bits of dgamma follow from the grid. */
constexpr int MULTIPROCESSORS = 132, MULTIPROCESSOR_SHARED_BYTES = 228 * 1024;
constexpr int SHARED_BYTES_RESERVED = 1024; /* By CUDA, for each block. */
/* The rows that a team takes in forward: enough to pay for widening gamma and beta, and few enough
 * that blocks even out on a card of any size. */
constexpr int FORWARD_ROUNDS = 16;
/* Up to here, eps leaves xhat far from f32's subnormals. */
constexpr double MOST_ROWS_EPS = 0x1p20;
/* The records that a thread of a fold merges by itself. */
constexpr int FOLD_ITEMS = 8;
/* A thread's f32 sums of 16-bit data then have 512 terms at most, which keeps them accurate. */
constexpr int MOST_PACKS_IN_SPLIT = 64;
/* Planes under this size are walked as columns if they are not whole packs, given so many of them
 * that a record for each place is small beside the data. */
constexpr int RAGGED_PLANE = 256;
constexpr int MANY_PLANES = 32;
/* Eight packs side by side are one 128-byte cache line. */
constexpr int LINE_PACKS = 8;
/* Bounds the shared memory that a block's terms and exchange take. */
constexpr int MOST_CELLS_IN_BLOCK = 128;
/* A group's channels that fill less than this many lanes would waste most of a plane's team. */
constexpr int64_t SHORT_RUN = 64;

constexpr uint32_t STAGED = BIT(X) | BIT(SUM) | BIT(DY) | BIT(GATE);
/* What backward shares with the forward before it, whose bits it must find again. */
constexpr uint32_t SHARED_WITH_FORWARD = BIT(X) | PARAMETERS;

int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

int power_of_two_for(int64_t wanted, int least, int most) {
    int power = least;
    while (power < wanted && power < most) power *= 2;
    return power;
}

uint32_t all_dims(const plan &call) { return BIT(call.rank) - 1; }
uint32_t innermost_dim(const plan &call) { return BIT(call.rank) >> 1; }

/* The dim that counts samples, where each has statistics of its own. */
uint32_t batch_dim(const plan &call) {
    return call.rank > 0 && call.dims[0].axis == 0 ? kept_dims(call) & 1 : 0;
}

/* Whether a span crosses the batch, so that the route may look at all of it. */
bool spans_samples(const plan &call, const Tiling &tiling) {
    for (int dim = 0; dim < call.rank; dim++)
        if (call.dims[dim].axis == 0 && tiling.span_dims() & BIT(dim)) return true;
    return false;
}

template <class Test> bool any_of(const plan &call, uint32_t roles, Test test) {
    for (roles &= call.present; roles; roles &= roles - 1)
        if (test(call.operands[__builtin_ctz(roles)])) return true;
    return false;
}

/* Whether f32 holds each of the activation's slopes as a normal number. */
bool slopes_fit_f32(const normkit_activation &f) {
    auto fits = [](double slope) { return slope == 0 || std::isnormal(static_cast<float>(slope)); };
    if (f.kind == NORMKIT_SELU) return fits(f.a) && fits(f.b) && fits(f.a * f.b);
    return (f.kind != NORMKIT_LEAKY_RELU && f.kind != NORMKIT_ELU) || fits(f.a);
}

/* A type that holds every staged operand exactly. A gate is staged as a product. */
normkit_dtype held_type(const plan &call, uint32_t staged) {
    uint32_t exact_inputs = SHARED_WITH_FORWARD | BIT(SUM) | BIT(SKIP) | BIT(GATE);
    if (any_of(call, exact_inputs, [](const operand &o) { return o.dtype == NORMKIT_F64; }) ||
        !slopes_fit_f32(call.op->activation))
        return NORMKIT_F64;
    normkit_dtype type = call.operands[X].dtype;
    bool mixed = any_of(call, staged, [type](const operand &o) { return o.dtype != type; });
    return mixed || has_any(&call, staged & BIT(GATE)) ? NORMKIT_F32 : type;
}

/* The innermost of `dims` that each of the `guides` crosses with one stride. */
uint32_t mergeable(const plan &call, uint32_t dims, uint32_t guides) {
    uint32_t merged = 0;
    for (int dim = MAX_DIMS - 1; dim >= 0; dim--) {
        if (!(dims & BIT(dim))) continue;
        int inner = merged ? __builtin_ctz(merged) : -1;
        auto jumps = [&](const operand &o) {
            return o.strides[dim] != o.strides[inner] * call.dims[inner].extent;
        };
        if (merged && any_of(call, guides, jumps)) break;
        merged |= BIT(dim);
    }
    return merged;
}

/* Only the index that packs lie along affects the order of sums, so the other suits everyone. */
void choose_indices(Tiling &tiling, const plan &call, uint32_t cell_dims, uint32_t guides) {
    uint32_t span_dims = all_dims(call) & ~cell_dims;
    uint32_t sample_cells = cell_dims & ~batch_dim(call);
    if (!parameters_vary(call, span_dims)) guides &= ~PARAMETERS;
    uint32_t everyone = guides | DATA;
    tiling.columns = sample_cells & innermost_dim(call);
    tiling.dims[CELL_INNER] = tiling.columns ? mergeable(call, sample_cells, guides)
                                             : mergeable(call, cell_dims, everyone);
    tiling.dims[SPAN_INNER] = mergeable(call, span_dims, tiling.columns ? everyone : guides);
    tiling.dims[CELL_OUTER] = cell_dims & ~tiling.dims[CELL_INNER];
    tiling.dims[SPAN_OUTER] = span_dims & ~tiling.dims[SPAN_INNER];
    for (int index = 0; index < INDICES; index++)
        tiling.extents[index] = count_of(call, tiling.dims[index]);

    const int64_t *extents = tiling.extents;
    tiling.inner_strips = divide_up(extents[CELL_INNER], tiling.columns ? tiling.lanes : 1);
    tiling.inner_steps = divide_up(extents[SPAN_INNER], tiling.columns ? 1 : tiling.lanes);
    tiling.strips = extents[CELL_OUTER] * tiling.inner_strips;
    tiling.steps = extents[SPAN_OUTER] * tiling.inner_steps;
}

/* Neighbouring threads take neighbouring packs: members of a team in planes, teams in columns. */
void choose_team(Tiling &tiling, const plan &call, int staged_operands) {
    int64_t wanted = divide_up(tiling.steps * staged_operands, USUAL_PACKS);
    if (tiling.columns) {
        /* Parts of groups gain nothing by staying on chip, and a small team has less to merge. */
        if (tiling.cell_dims() != kept_dims(call) && spans_samples(call, tiling))
            wanted = divide_up(tiling.steps, MOST_PACKS_IN_SPLIT);
        int most_teams = std::min(WARP, MOST_CELLS_IN_BLOCK / tiling.lanes);
        int least = BLOCK / power_of_two_for(tiling.inner_strips, 1, most_teams);
        tiling.team = power_of_two_for(wanted, least, BLOCK / LINE_PACKS);
    } else {
        tiling.team =
            power_of_two_for(wanted, power_of_two_for(tiling.steps, 1, LEAST_TEAM), BLOCK);
    }
    tiling.team_shift = __builtin_ctz(tiling.team);
    tiling.members = power_of_two_for(tiling.steps, 1, tiling.team);
    tiling.slices = std::max(1, tiling.members * (tiling.columns ? BLOCK / tiling.team : 1) / WARP);
}

/* `packs` are a thread's, in all its buffers of one operand. */
SharedLayout shared_layout(const Tiling &tiling, int64_t packs, int staged_operands) {
    int cells = BLOCK / tiling.team * (tiling.columns ? tiling.lanes : 1);
    int record_bytes = tiling.held == NORMKIT_F64 ? 40 : 24;
    SharedLayout shared{};
    shared.dy = static_cast<int>(packs) * BLOCK * PACK_BYTES;
    shared.lanes = shared.dy * staged_operands;
    shared.terms = shared.lanes + static_cast<int>(packs) * BLOCK;
    shared.exchange = shared.terms + cells * TERMS_BYTES;
    int end = shared.exchange + tiling.slices * cells * record_bytes;
    shared.size = static_cast<int>(divide_up(end, PACK_BYTES)) * PACK_BYTES;
    return shared;
}

/* How many blocks the card runs at once, if it has registers for `resident` on a multiprocessor. */
int64_t wave_of(int resident, int shared_bytes) {
    return int64_t{MULTIPROCESSORS} *
           std::min(resident, MULTIPROCESSOR_SHARED_BYTES / (shared_bytes + SHARED_BYTES_RESERVED));
}

/* The fewest splits from `least` up that keep the card busy: in whole waves, if the route may look
 * at the batch. */
int64_t splits_for(const Tiling &tiling, const plan &call, bool sums, int64_t least,
                   int shared_bytes) {
    auto blocks_of = [&](int64_t samples) {
        return std::max<int64_t>(1, divide_up(tiling.strips / samples, BLOCK / tiling.team));
    };
    if (sums && !spans_samples(call, tiling)) {
        int64_t samples =
            std::max<int64_t>(1, count_of(call, batch_dim(call) & tiling.cell_dims()));
        return std::max(least, divide_up(SAMPLE_BLOCKS, blocks_of(samples)));
    }
    int64_t wave = wave_of(plain_resident_blocks(tiling.columns), shared_bytes);
    return divide_up(least * blocks_of(1), wave) * wave / blocks_of(1);
}

/* Splits are as even as they can be, so that no block is left with a sliver. They decide the bits
 * of a pass only if it `sums`. */
void choose_splits(Tiling &tiling, const plan &call, int staged_operands, bool sums,
                   bool few_blocks) {
    auto bytes_for = [&](int64_t packs) {
        return shared_layout(tiling, packs, staged_operands).size;
    };
    int64_t packs = std::max<int64_t>(1, divide_up(tiling.steps, tiling.team)), run = packs;
    if (packs > MOST_PACKS_IN_SPLIT || bytes_for(packs) > MOST_SHARED_BYTES) {
        int64_t longest = STREAM_PACKS / staged_operands;
        while (bytes_for(2 * longest) > MOST_SHARED_BYTES) longest--;
        int64_t splits = divide_up(packs, MOST_PACKS_IN_SPLIT);
        if (!few_blocks) splits = splits_for(tiling, call, sums, splits, bytes_for(2 * longest));
        packs = divide_up(packs, std::min(splits, divide_up(packs, longest)));
        run = std::min(packs, longest);
    }
    tiling.run = static_cast<int>(run);
    tiling.split_steps = packs * tiling.team;
    tiling.splits = std::max<int64_t>(1, divide_up(tiling.steps, tiling.split_steps));
    tiling.blocks = divide_up(tiling.strips, BLOCK / tiling.team) * tiling.splits;
    tiling.buffers = run == packs ? 1 : 2;
    tiling.shared = shared_layout(tiling, tiling.run * tiling.buffers, staged_operands);
}

Tiling tiling_of(const plan &call, uint32_t cell_dims, uint32_t staged, uint32_t guides,
                 bool few_blocks) {
    int staged_operands = staged & call.present & BIT(DY) ? 2 : 1;
    Tiling tiling{};
    tiling.held = held_type(call, staged);
    tiling.lanes = PACK_BYTES / size_of(tiling.held);
    choose_indices(tiling, call, cell_dims, guides);
    choose_team(tiling, call, staged_operands);
    choose_splits(tiling, call, staged_operands, true, few_blocks);
    return tiling;
}

/* A batch of small planes that are not whole packs, such as 7 x 7, is better walked as columns: a
 * cell for each place in each plane. Returns the planes' dims, or none. */
uint32_t ragged_planes(const plan &call) {
    uint32_t plane = mergeable(call, call.reduced, BIT(X));
    int64_t size = count_of(call, plane);
    bool across_batch = call.reduced & ~plane & 1 && call.dims[0].axis == 0;
    bool ragged = size < RAGGED_PLANE && size * size_of(call.operands[X].dtype) % PACK_BYTES != 0;
    return across_batch && ragged && plane & innermost_dim(call) &&
                   call.dims[0].extent >= MANY_PLANES
               ? plane
               : 0;
}

/* Groups, but each channel apart where a channels-last group has only a few side by side. */
uint32_t statistic_cells(const plan &call) {
    uint32_t cells = kept_dims(call);
    if (call.rank == 0 || call.reduced == innermost_dim(call)) return cells;
    const dim &innermost = call.dims[call.rank - 1];
    bool few_channels = innermost.part == WITHIN_RUN && innermost.extent < SHORT_RUN;
    return cells | (few_channels ? innermost_dim(call) : ragged_planes(call));
}

/* Cells with one gamma each give the groups' sums and the parameter gradients in a single read. */
uint32_t gradient_cells(const plan &call) {
    uint32_t cells = statistic_cells(call);
    if (!has_any(&call, PARAMETER_GRADIENTS)) return cells;
    uint32_t finer = cells | call.varies;
    bool keeps_its_loop = (finer & innermost_dim(call)) == (cells & innermost_dim(call));
    return keeps_its_loop && count_of(call, all_dims(call) & ~finer) >= SHORT_RUN ? finer : cells;
}

bool holds_whole_groups(const plan &call, const Tiling &tiling) {
    return tiling.cell_dims() == kept_dims(call) && tiling.splits == 1;
}

/* Backward needs y, and so beta, for the gradient of a gate that comes last. */
bool forms_y(const plan &call) { return !call.backward || gates_last(&call); }

/* Whether each group is a row that the rows kernels can take. Neither the pointers nor the strides
 * between rows have a say, so that a sample goes the same way alone and in a batch. */
bool suits_rows(const plan &call, const Tiling &tiling) {
    constexpr uint32_t OTHER_STEPS =
        BIT(SKIP) | BIT(MASK) | BIT(DSKIP) | BIT(PARTIAL_SUMS) | BIT(TOTAL_SUMS);
    const normkit_op &op = *call.op;
    bool is_given = call.backward ? call.frozen || call.from_y : has_any(&call, READ_STATISTICS);
    if (is_given || !has(&call, OUT) || has_any(&call, OTHER_STEPS) ||
        call.accumulate & (NORMKIT_ACCUMULATE_DX | NORMKIT_ACCUMULATE_DGATE) ||
        op.activation.kind != NORMKIT_NO_ACTIVATION || op.method == NORMKIT_MEAN_ONLY ||
        op.eps > MOST_ROWS_EPS)
        return false;
    uint32_t row = call.reduced;
    if (tiling.columns || tiling.dims[SPAN_INNER] != row || tiling.held == NORMKIT_F64 ||
        tiling.steps == 0 || call.group_size % tiling.lanes != 0 || call.groups == 0)
        return false;

    operand dense = numbering(call, row, 1);
    auto has_gaps = [&](const operand &o) {
        for (int dim = 0; dim < call.rank; dim++)
            if (row & BIT(dim) && o.strides[dim] != dense.strides[dim]) return true;
        return false;
    };
    auto is_odd_data = [&](const operand &o) { return o.dtype != tiling.held || has_gaps(o); };
    auto is_odd_parameter = [&](const operand &o) {
        return (o.dtype != tiling.held && o.dtype != NORMKIT_F32) || has_gaps(o) ||
               o.varies & ~(row | batch_dim(call));
    };
    uint32_t quantized = finds_scales(&call) ? BIT(OUT) : 0;
    return !any_of(call, DATA & ~quantized, is_odd_data) && !any_of(call, quantized, has_gaps) &&
           !any_of(call, forms_y(call) ? PARAMETERS : BIT(GAMMA), is_odd_parameter);
}

RowsLayout rows_layout(const plan &call, const Rows &rows, int lanes) {
    RowsLayout shared{};
    auto reserve = [&shared](int bytes) { return (shared.size += bytes) - bytes; };
    shared.staged_operands =
        1 + call.backward + has(&call, RESIDUAL) + has(&call, DSUM) + has(&call, GATE);
    shared.wide_parameters = rows.centered && forms_y(call) ? 2 : 1;
    reserve(shared.staged_operands * rows.threads * ROW_PACKS * PACK_BYTES);
    shared.parameters = reserve(shared.wide_parameters * std::max(rows.team, WARP) * ROW_PACKS *
                                lanes * int{sizeof(float)});
    shared.exchange = reserve(2 * MOST_ROW_THREADS / WARP * 2 * int{sizeof(double)});
    shared.has_doubts = reserve(PACK_BYTES);
    shared.rows = reserve(rows.block_rows * ROW_BYTES);
    return shared;
}

/* Gives each block the same number of rows, in whole waves of as many blocks as fit the card. */
void choose_row_blocks(Rows &rows, const plan &call, int lanes, bool few_blocks) {
    int most = std::min(MOST_BLOCK_ROWS, (MOST_SHARED_BYTES - rows.shared.size) / ROW_BYTES);
    /* In backward each further block is a further row of the tables. */
    if (!call.backward) most = std::min(most / 2, FORWARD_ROUNDS * rows.teams);
    most = std::max(1, most / rows.teams) * rows.teams;
    int resident = resident_row_threads(call.backward, rows.steps, lanes) / rows.threads;
    int64_t wave = few_blocks ? 1 : wave_of(resident, rows.shared.size + most * ROW_BYTES);
    int64_t blocks = divide_up(call.groups, wave * most) * wave;
    /* Two rows to a block at least, or the tables would be far larger than the data. */
    int64_t even = std::max<int64_t>(divide_up(call.groups, blocks), rows.tables ? 2 : 1);
    rows.block_rows = static_cast<int>(divide_up(even, rows.teams)) * rows.teams;
    rows.set_blocks = divide_up(rows.set_rows, rows.block_rows);
    rows.blocks = call.groups / rows.set_rows * rows.set_blocks;
    rows.shared = rows_layout(call, rows, lanes);
}

/* It has no team unless the rows kernels take the call. */
Rows rows_of(const plan &call, const Tiling &tiling, bool few_blocks) {
    Rows rows{};
    rows.steps = call.present & (BIT(GATE) | BIT(Y_SCALE));
    int most_threads =
        std::min(MOST_ROW_THREADS, resident_row_threads(call.backward, rows.steps, tiling.lanes));
    if (!suits_rows(call, tiling) || tiling.steps > most_threads * ROW_PACKS) return {};
    rows.packs = static_cast<int>(tiling.steps);
    auto wanted = static_cast<int>(divide_up(rows.packs, ROW_PACKS));
    rows.team = wanted > WARP
                    ? static_cast<int>(divide_up(wanted, WARP)) * WARP
                    : power_of_two_for(wanted, power_of_two_for(rows.packs, 1, LEAST_TEAM), WARP);
    rows.step = rows.team * PACK_BYTES;
    /* In forward a team may sum twice, so it cannot share its barriers with another. Backward
     * with a gate has few threads on a multiprocessor, and two blocks cover each other's waits. */
    int threads = call.backward && !rows.steps ? BLOCK : rows.team > WARP ? rows.team : BLOCK / 2;
    rows.teams = std::max(1, threads / rows.team);
    rows.threads = rows.teams * rows.team;
    uint32_t row = call.reduced;
    bool sums_columns =
        !any_of(call, PARAMETER_GRADIENTS, [row](const operand &o) { return o.varies != row; });
    rows.tables = sums_columns ? has(&call, DGAMMA) + has(&call, DBETA) : 0;
    rows.centered = call.op->method == NORMKIT_MEAN_VARIANCE || has(&call, DBETA) ||
                    (has(&call, BETA) && forms_y(call));
    rows.shared = rows_layout(call, rows, tiling.lanes);
    constexpr int LEAST_BLOCK_ROWS = 24;
    if (rows.shared.size + std::max(rows.teams, LEAST_BLOCK_ROWS) * ROW_BYTES > MOST_SHARED_BYTES)
        return {};
    uint32_t sets = parameters_vary(call, batch_dim(call)) ? batch_dim(call) : 0;
    rows.set_rows = count_of(call, kept_dims(call) & ~sets);
    choose_row_blocks(rows, call, tiling.lanes, few_blocks);
    return rows;
}

Loop loop_of(const plan &call, const Tiling &tiling) {
    if (!tiling.columns) return Loop::PLANES;
    return parameters_vary(call, tiling.span_dims()) ? Loop::ACROSS : Loop::COLUMNS;
}

int64_t parts_of(const plan &call, const Tiling &tiling) {
    return count_of(call, tiling.cell_dims()) * tiling.splits;
}

WorkspaceLayout workspace_layout(const plan &call, const Route &route) {
    WorkspaceLayout layout;
    auto reserve = [&layout](int64_t records, int64_t record_bytes) {
        int64_t start = layout.size;
        layout.size += divide_up(records * record_bytes, WORKSPACE_ALIGNMENT) * WORKSPACE_ALIGNMENT;
        return start;
    };
    /* Room for moments, and so for the smaller sums with their count. */
    constexpr int64_t record = sizeof(normkit_moments);
    bool merges_moments = route.measures && !route.measures_whole;
    bool merges_sums = route.sums && !route.sums_whole;
    bool rereads_moments = merges_moments || call.backward || has_any(&call, RUNNING_STATISTICS);
    if (route.measures && rereads_moments && !has(&call, SAVED_MOMENTS))
        layout.moments = reserve(call.groups, record);
    if (route.parameter_pass) layout.terms = reserve(call.groups, TERMS_BYTES);
    if (merges_sums) layout.sums = reserve(call.groups, record);
    /* The parts of the moments are merged before those of the sums are written. */
    if (merges_moments || merges_sums)
        layout.group_parts = reserve(std::max(merges_moments * parts_of(call, route.measuring),
                                              merges_sums * parts_of(call, route.main)),
                                     record);
    if (const Rows &rows = route.rows; rows.tables)
        layout.column_parts = reserve(rows.tables * rows.blocks * call.group_size, sizeof(double));
    else if (has_any(&call, PARAMETER_GRADIENTS))
        layout.parameter_parts =
            reserve(parts_of(call, route.parameter_pass ? route.parameters : route.main), record);
    if (layout.size) layout.size += WORKSPACE_ALIGNMENT - 1;
    return layout;
}

} // namespace

uint32_t kept_dims(const plan &call) { return all_dims(call) & ~call.reduced; }

int64_t count_of(const plan &call, uint32_t dims) {
    int64_t count = 1;
    for (; dims; dims &= dims - 1) count *= call.dims[__builtin_ctz(dims)].extent;
    return count;
}

bool parameters_vary(const plan &call, uint32_t dims) {
    return any_of(call, PARAMETERS, [dims](const operand &o) { return o.varies & dims; });
}

operand numbering(const plan &call, uint32_t dims, int64_t size) {
    operand numbers{};
    numbers.varies = dims;
    for (int dim = call.rank - 1; dim >= 0; dim--) {
        if (!(dims & BIT(dim))) continue;
        numbers.strides[dim] = size;
        size *= call.dims[dim].extent;
    }
    return numbers;
}

Route route_of(const plan &call, bool few_blocks) {
    Route route{};
    route.measures = !has_any(&call, READ_STATISTICS) && !call.from_y;
    auto measuring_with = [&](uint32_t staged) {
        return tiling_of(call, statistic_cells(call), staged, SHARED_WITH_FORWARD, few_blocks);
    };
    /* Rows apply a gate in registers. */
    route.main = route.measuring = measuring_with(STAGED & ~(BIT(DY) | BIT(GATE)));
    route.rows = rows_of(call, route.main, few_blocks);
    bool in_rows = route.rows.team;
    if (has(&call, GATE)) route.measuring = measuring_with(STAGED & ~BIT(DY));
    if (!in_rows) route.main = route.measuring;
    route.loop = in_rows ? Loop::ROWS : loop_of(call, route.measuring);
    route.measures_whole = (in_rows && !call.backward) || holds_whole_groups(call, route.measuring);
    if (call.backward && in_rows) {
        route.parameter_pass = has_any(&call, PARAMETER_GRADIENTS) && !route.rows.tables;
    } else if (call.backward) {
        route.main = tiling_of(call, gradient_cells(call), STAGED, SHARED_WITH_FORWARD, few_blocks);
        bool needs_dx = has(&call, OUT) || (gates_first(&call) && has(&call, DGATE));
        route.sums =
            has(&call, PARTIAL_SUMS) || (needs_dx && !call.frozen && !has(&call, TOTAL_SUMS));
        route.sums_whole = holds_whole_groups(call, route.main);
        route.parameter_pass =
            has_any(&call, PARAMETER_GRADIENTS) && call.varies & route.main.span_dims();
    }
    route.writing = route.main;
    if (!in_rows) choose_splits(route.writing, call, call.backward ? 2 : 1, false, few_blocks);
    if (route.parameter_pass) {
        plan numbered = call;
        numbered.operands[GROUP] = numbering(call, kept_dims(call), 1);
        route.parameters =
            tiling_of(numbered, call.varies, STAGED, SHARED_WITH_FORWARD | BIT(GROUP), few_blocks);
    }
    route.workspace = workspace_layout(call, route);
    return route;
}

Fold fold_of(const plan &call, uint32_t cell_dims, uint32_t result_dims, int64_t splits) {
    Fold fold{};
    fold.result_dims = result_dims;
    fold.item_dims = cell_dims & ~result_dims;
    fold.splits = splits;
    fold.results = count_of(call, result_dims);
    fold.items = count_of(call, fold.item_dims) * splits;
    fold.team = power_of_two_for(divide_up(fold.items, FOLD_ITEMS), 1, BLOCK);
    fold.blocks = divide_up(fold.results, BLOCK / fold.team);
    std::copy_n(numbering(call, cell_dims, 1).strides, MAX_DIMS, fold.cell_strides);
    return fold;
}

} // namespace normkit
