/* The launch policy. No threshold here has been timed on a GPU; each gives its reasoning.
 *
 * The order in which a group is summed follows from its own span and from x, gamma and beta. The
 * device, the pointers and the batch around a sample play no part, so results repeat. */
#include "cuda/policy.h"

#include <algorithm>

namespace normkit {
namespace {

/* Eight packs keep 128 bytes a thread in flight, and make its share of the merge small. */
constexpr int USUAL_RUN = 8;
/* Runs grow to this where a whole span then stays on chip: 64 KB a block. */
constexpr int MOST_PACKS_HELD = 16;
/* Eight packs side by side are one 128-byte cache line. */
constexpr int LINE_PACKS = 8;
/* Bounds the shared memory that a block's terms and exchange take. */
constexpr int MOST_CELLS_IN_BLOCK = 128;
/* A group's channels that fill less than this many lanes would waste most of a row's team. */
constexpr int64_t SHORT_RUN = 64;

constexpr uint32_t STAGED = BIT(X) | BIT(SUM) | BIT(DY);
constexpr uint32_t DATA = BIT(DSKIP + 1) - 1;
constexpr uint32_t PARAMETERS = BIT(GAMMA) | BIT(BETA);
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

template <class Test> bool any_of(const plan &call, uint32_t roles, Test test) {
    for (roles &= call.present; roles; roles &= roles - 1)
        if (test(call.operands[__builtin_ctz(roles)])) return true;
    return false;
}

/* A type that holds every staged operand exactly. */
normkit_dtype held_type(const plan &call, uint32_t staged) {
    uint32_t exact_inputs = SHARED_WITH_FORWARD | BIT(SUM) | BIT(SKIP);
    if (any_of(call, exact_inputs, [](const operand &o) { return o.dtype == NORMKIT_F64; }))
        return NORMKIT_F64;
    normkit_dtype type = call.operands[X].dtype;
    bool mixed = any_of(call, staged, [type](const operand &o) { return o.dtype != type; });
    return mixed ? NORMKIT_F32 : type;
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

/* Neighbouring threads take neighbouring packs: members of a team in rows, teams in columns. */
void choose_team(Tiling &tiling) {
    int64_t wanted = divide_up(tiling.steps, USUAL_RUN);
    if (tiling.columns) {
        int most_teams = std::min(WARP, MOST_CELLS_IN_BLOCK / tiling.lanes);
        int least = BLOCK / power_of_two_for(tiling.inner_strips, 1, most_teams);
        tiling.team = power_of_two_for(wanted, least, BLOCK / LINE_PACKS);
    } else {
        tiling.team =
            power_of_two_for(wanted, power_of_two_for(tiling.steps, 1, LINE_PACKS), BLOCK);
    }
    tiling.members = power_of_two_for(tiling.steps, 1, tiling.team);
    tiling.slices = std::max(1, tiling.members * (tiling.columns ? BLOCK / tiling.team : 1) / WARP);
}

SharedLayout shared_layout(const Tiling &tiling, int64_t run, int staged_operands) {
    int cells = BLOCK / tiling.team * (tiling.columns ? tiling.lanes : 1);
    int record_bytes = tiling.held == NORMKIT_F64 ? 40 : 24;
    SharedLayout shared{};
    shared.dy = static_cast<int>(run) * BLOCK * PACK_BYTES;
    shared.terms = shared.dy * staged_operands;
    shared.exchange = shared.terms + cells * TERMS_BYTES;
    shared.lanes = shared.exchange + tiling.slices * cells * record_bytes;
    shared.size = shared.lanes + static_cast<int>(run) * BLOCK;
    return shared;
}

/* Runs are as even as they can be, so that no block is left with a sliver. */
void choose_splits(Tiling &tiling, const plan &call, int staged_operands, int64_t enough_blocks) {
    int64_t longest = MOST_PACKS_HELD / staged_operands;
    while (shared_layout(tiling, longest, staged_operands).size > MOST_SHARED_BYTES) longest--;
    int64_t thread_steps = std::max<int64_t>(1, divide_up(tiling.steps, tiling.team));
    int64_t runs = thread_steps <= longest
                       ? 1
                       : divide_up(thread_steps, std::min<int64_t>(USUAL_RUN, longest));
    tiling.run = static_cast<int>(divide_up(thread_steps, runs));
    tiling.shared = shared_layout(tiling, tiling.run, staged_operands);

    int teams = BLOCK / tiling.team;
    int64_t samples = count_of(call, batch_dim(call) & tiling.cell_dims());
    int64_t sample_blocks = divide_up(tiling.strips / std::max<int64_t>(1, samples), teams);
    int64_t most_splits = divide_up(enough_blocks, std::max<int64_t>(1, sample_blocks));
    tiling.split_steps = divide_up(runs, most_splits) * tiling.run * tiling.team;
    tiling.splits = std::max<int64_t>(1, divide_up(tiling.steps, tiling.split_steps));
    tiling.blocks = divide_up(tiling.strips, teams) * tiling.splits;
}

Tiling tiling_of(const plan &call, uint32_t cell_dims, uint32_t staged, uint32_t guides,
                 int64_t enough_blocks) {
    Tiling tiling{};
    tiling.held = held_type(call, staged);
    tiling.lanes = PACK_BYTES / size_of(tiling.held);
    choose_indices(tiling, call, cell_dims, guides);
    choose_team(tiling);
    choose_splits(tiling, call, staged & call.present & BIT(DY) ? 2 : 1, enough_blocks);
    return tiling;
}

/* Groups, but each channel apart where a channels-last group has only a few side by side. */
uint32_t statistic_cells(const plan &call) {
    uint32_t cells = kept_dims(call);
    if (call.rank == 0 || call.reduced == innermost_dim(call)) return cells;
    const dim &innermost = call.dims[call.rank - 1];
    bool few_channels = innermost.part == WITHIN_RUN && innermost.extent < SHORT_RUN;
    return few_channels ? cells | innermost_dim(call) : cells;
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

int64_t parts_of(const plan &call, const Tiling &tiling) {
    return count_of(call, tiling.cell_dims()) * tiling.splits;
}

WorkspaceLayout workspace_layout(const plan &call, const Schedule &schedule) {
    WorkspaceLayout layout;
    auto reserve = [&layout](int64_t records, int64_t record_bytes) {
        int64_t start = layout.size;
        layout.size += divide_up(records * record_bytes, WORKSPACE_ALIGNMENT) * WORKSPACE_ALIGNMENT;
        return start;
    };
    /* Room for moments, and so for the smaller sums with their count. */
    constexpr int64_t record = sizeof(normkit_moments);
    bool merges_moments = schedule.measures && !schedule.measures_whole;
    bool merges_sums = schedule.sums && !schedule.sums_whole;
    bool rereads_moments = merges_moments || call.backward || has_any(&call, RUNNING_STATISTICS);
    if (schedule.measures && rereads_moments && !has(&call, SAVED_MOMENTS))
        layout.moments = reserve(call.groups, record);
    if (schedule.parameter_pass) layout.terms = reserve(call.groups, TERMS_BYTES);
    if (merges_sums) layout.sums = reserve(call.groups, record);
    /* The parts of the moments are merged before those of the sums are written. */
    if (merges_moments || merges_sums)
        layout.group_parts = reserve(std::max(merges_moments * parts_of(call, schedule.measuring),
                                              merges_sums * parts_of(call, schedule.main)),
                                     record);
    if (has_any(&call, PARAMETER_GRADIENTS))
        layout.parameter_parts = reserve(
            parts_of(call, schedule.parameter_pass ? schedule.parameters : schedule.main), record);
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

Schedule schedule_of(const plan &call, int64_t enough_blocks) {
    Schedule schedule{};
    schedule.measures = !has_any(&call, READ_STATISTICS) && !call.from_y;
    schedule.measuring = tiling_of(call, statistic_cells(call), STAGED & ~BIT(DY),
                                   SHARED_WITH_FORWARD, enough_blocks);
    schedule.measures_whole = holds_whole_groups(call, schedule.measuring);
    schedule.main = schedule.measuring;
    if (call.backward) {
        schedule.main =
            tiling_of(call, gradient_cells(call), STAGED, SHARED_WITH_FORWARD, enough_blocks);
        schedule.sums = has(&call, PARTIAL_SUMS) ||
                        (has(&call, OUT) && !call.frozen && !has(&call, TOTAL_SUMS));
        schedule.sums_whole = holds_whole_groups(call, schedule.main);
        schedule.parameter_pass =
            has_any(&call, PARAMETER_GRADIENTS) && call.varies & schedule.main.span_dims();
    }
    if (schedule.parameter_pass) {
        plan numbered = call;
        numbered.operands[GROUP] = numbering(call, kept_dims(call), 1);
        schedule.parameters = tiling_of(numbered, call.varies, STAGED,
                                        SHARED_WITH_FORWARD | BIT(GROUP), enough_blocks);
    }
    schedule.workspace = workspace_layout(call, schedule);
    return schedule;
}

Fold fold_of(const plan &call, uint32_t cell_dims, uint32_t result_dims, int64_t splits) {
    Fold fold{};
    fold.result_dims = result_dims;
    fold.item_dims = cell_dims & ~result_dims;
    fold.splits = splits;
    fold.results = count_of(call, result_dims);
    fold.items = count_of(call, fold.item_dims) * splits;
    fold.team = power_of_two_for(divide_up(fold.items, USUAL_RUN), 1, BLOCK);
    fold.blocks = divide_up(fold.results, BLOCK / fold.team);
    std::copy_n(numbering(call, cell_dims, 1).strides, MAX_DIMS, fold.cell_strides);
    return fold;
}

} // namespace normkit
