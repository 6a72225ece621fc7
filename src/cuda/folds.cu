/* The small kernels, which work on records and not on data. */
#include "cuda/kernels.cuh"
#include "cuda/sums.cuh"

DEVICE normkit_moments merged(const normkit_moments &a, const normkit_moments &b) {
    return merged_moments(a, b);
}

DEVICE normkit_sums merged(const normkit_sums &a, const normkit_sums &b) {
    auto counted = [](const normkit_sums &s) {
        return normkit::Sums{{s.g_hi, s.g_lo}, {s.g_xhat_hi, s.g_xhat_lo}, 0};
    };
    return merged(counted(a), counted(b)).stored();
}

namespace normkit {
namespace {

/* One of the records that a result is merged from. */
struct Item {
    Site result, within;
    int64_t part;
};

/* A job says what an item's record is, and what becomes of the merged one. */
template <class Job>
__global__ void __launch_bounds__(BLOCK, 2)
    fold_kernel(GRID_CONSTANT(Call) padded_call, GRID_CONSTANT(Fold) padded_fold, Job job) {
    const Call &call = padded_call.value;
    const Fold &fold = padded_fold.value;
    using Record = decltype(job.record_of(call, Item{}));
    int member = thread_in_block() % fold.team;
    Site result{fold.result_dims,
                int64_t{blockIdx.x} * (BLOCK / fold.team) + thread_in_block() / fold.team};
    bool exists = result.number < fold.results;
    Record total{};
    int64_t first_cell = exists ? offset_of(call, fold.cell_strides, result) : 0;
    for (int64_t item = member; exists && item < fold.items; item += fold.team) {
        Site within{fold.item_dims, item < fold.splits ? 0 : item / fold.splits};
        int64_t cell =
            first_cell + (within.number ? offset_of(call, fold.cell_strides, within) : 0);
        int64_t part = (cell - within.number) * fold.splits + item;
        total = merged(total, job.record_of(call, {result, within, part}));
    }
    total = merged_in_warp(total, 1, fold.team < WARP ? fold.team : WARP);
    if (fold.team > WARP) {
        int warps = fold.team / WARP;
        Record *of_warp = shared_at<Record>(0) + thread_in_block() / WARP;
        if (member % WARP == 0) *of_warp = total;
        __syncthreads();
        total = merged_in_warp(member < warps ? of_warp[member] : Record{}, 1, warps);
    }
    if (exists && member == 0) job.finish(call, result, total);
}

template <class Job>
cudaError_t launch_fold(const Call &call, const Fold &fold, Job job, cudaStream_t stream) {
    constexpr int SHARED_BYTES = BLOCK / WARP * sizeof(normkit_moments);
    return launch(fold_kernel<Job>, {fold.blocks, BLOCK, SHARED_BYTES}, stream, call, fold, job);
}

struct MomentsJob {
    const normkit_moments *parts;

    DEVICE normkit_moments record_of(const Call &call, const Item &item) const {
        return parts ? parts[item.part] : record_at<normkit_moments>(call, MOMENTS, item.result);
    }
    static DEVICE void finish(const Call &call, Site group, const normkit_moments &moments) {
        save_statistics(call, group, moments);
    }
};

/* The means and vars of the groups that share a running statistic. */
struct Averages {
    Pair mean, var;
    int64_t count;
};

DEVICE Averages merged(Averages a, const Averages &b) {
    a.mean.add(b.mean);
    a.var.add(b.var);
    a.count += b.count;
    return a;
}

struct RunningJob {
    double share; /* A power of two that keeps the sums from overflowing. */

    DEVICE Averages record_of(const Call &call, const Item &item) const {
        const char *moments =
            address_of(call, MOMENTS, item.result) + offset_of(call, MOMENTS, item.within);
        Statistics s = spread_of(call, *reinterpret_cast<const normkit_moments *>(moments));
        if (s.count == 0) return {};
        if (call.takes_mean() && !(call.op.flags & NORMKIT_BIASED_RUNNING_VAR) && s.count > 1)
            s.var *= s.count / (s.count - 1);
        return {{plain_mean(s) * share, 0}, {plain_var(s) * share, 0}, 1};
    }

    DEVICE double updated(const Call &call, role which, Site site, Pair sum, int64_t count) const {
        if (!call.has(which)) return 0;
        double momentum = call.op.momentum;
        double measured = pair_value(sum.hi, sum.lo) / (static_cast<double>(count) * share);
        double value = fma(momentum, measured, (1 - momentum) * load_scalar(call, which, site));
        return rounded_to(call.operands[which].dtype, value);
    }

    DEVICE void finish(const Call &call, Site site, const Averages &sums) const {
        if (sums.count == 0) return;
        double mean = updated(call, RUNNING_MEAN, site, sums.mean, sums.count);
        double var = updated(call, RUNNING_VAR, site, sums.var, sums.count);
        bool finite = fabs(mean) <= DBL_MAX && fabs(var) <= DBL_MAX;
        if (call.op.flags & NORMKIT_SKIP_NONFINITE && !finite) return;
        if (call.has(RUNNING_MEAN)) store_scalar(call, RUNNING_MEAN, site, mean);
        if (call.has(RUNNING_VAR)) store_scalar(call, RUNNING_VAR, site, var);
    }
};

struct GroupSumsJob {
    const Sums *parts;
    Sums *totals;

    DEVICE Sums record_of(const Call & /*call*/, const Item &item) const {
        return parts[item.part];
    }
    DEVICE void finish(const Call &call, Site group, const Sums &sums) const {
        totals[group.number] = sums;
        if (call.has(PARTIAL_SUMS))
            record_at<normkit_sums>(call, PARTIAL_SUMS, group) = sums.stored();
    }
};

DEVICE void write_gradient(const Call &call, role which, Site site, Pair sum) {
    uint32_t bit = which == DGAMMA ? NORMKIT_ACCUMULATE_DGAMMA : NORMKIT_ACCUMULATE_DBETA;
    if (call.accumulate & bit) sum.add(load_scalar(call, which, site));
    store_scalar(call, which, site, pair_value(sum.hi, sum.lo));
}

struct GradientsJob {
    const Sums *parts;
    uint32_t roles;

    DEVICE Sums record_of(const Call & /*call*/, const Item &item) const {
        return parts[item.part];
    }
    DEVICE void finish(const Call &call, Site site, const Sums &sums) const {
        if (roles & BIT(DGAMMA)) write_gradient(call, DGAMMA, site, sums.g_xhat);
        if (roles & BIT(DBETA)) write_gradient(call, DBETA, site, sums.g);
    }
};

using Total = OneSum<double>;

/* Sixteen doubles side by side are one cache line. */
constexpr int FOLDED_COLUMNS = 16;

/* Adds up each column of `parts`, a table of `rows` for each gradient. */
__global__ void __launch_bounds__(BLOCK)
    columns_kernel(GRID_CONSTANT(Call) padded_call, const double *parts, int rows) {
    const Call &call = padded_call.value;
    auto width = static_cast<int>(call.tiling.extents[SPAN_INNER]);
    int table_blocks = (width + FOLDED_COLUMNS - 1) / FOLDED_COLUMNS;
    int table = static_cast<int>(blockIdx.x) / table_blocks;
    int column = (static_cast<int>(blockIdx.x) - table * table_blocks) * FOLDED_COLUMNS +
                 thread_in_block() % FOLDED_COLUMNS;
    int64_t pitch = width;
    parts += pitch * table * rows + (column < width ? column : 0);
    Total total{};
#pragma unroll 8
    for (int row = thread_in_block() / FOLDED_COLUMNS; row < rows; row += BLOCK / FOLDED_COLUMNS)
        total.value += parts[row * pitch];
    total = merged_in_warp(total, FOLDED_COLUMNS, WARP);
    Total *of_warps = shared_at<Total>(0) + thread_in_block() % WARP;
    if (thread_in_block() % WARP < FOLDED_COLUMNS)
        of_warps[thread_in_block() / WARP * FOLDED_COLUMNS] = total;
    __syncthreads();
    if (thread_in_block() >= FOLDED_COLUMNS || column >= width) return;
    total = merged_in_turn(of_warps, BLOCK / WARP, FOLDED_COLUMNS);
    write_gradient(call, table == 0 && call.has(DGAMMA) ? DGAMMA : DBETA,
                   {call.tiling.dims[SPAN_INNER], column}, {total.value, 0});
}

DEVICE int64_t thread_in_grid() { return int64_t{blockIdx.x} * BLOCK + thread_in_block(); }
Grid grid_for(int64_t threads) { return {(threads + BLOCK - 1) / BLOCK, BLOCK, 0}; }

__global__ void __launch_bounds__(BLOCK, 1)
    terms_kernel(GRID_CONSTANT(Call) padded_call, Terms *terms, int64_t groups) {
    const Call &call = padded_call.value;
    Site group{call.kept_dims, thread_in_grid()};
    if (group.number < groups) start_terms(call, read_statistics(call, group), terms[group.number]);
}

template <class Record>
__global__ void __launch_bounds__(BLOCK, 1)
    merge_kernel(Record *total, const Record *part, int64_t count) {
    int64_t i = thread_in_grid();
    if (i < count) total[i] = ::merged(total[i], part[i]);
}

} // namespace

cudaError_t fold_moments(const Call &call, const Fold &fold, const normkit_moments *parts,
                         cudaStream_t stream) {
    return launch_fold(call, fold, MomentsJob{parts}, stream);
}

cudaError_t fold_running(const Call &call, const Fold &fold, cudaStream_t stream) {
    double share = 1;
    while (share * static_cast<double>(fold.items) > 1) share /= 2;
    return launch_fold(call, fold, RunningJob{share}, stream);
}

cudaError_t fold_group_sums(const Call &call, const Fold &fold, const Sums *parts, Sums *totals,
                            cudaStream_t stream) {
    return launch_fold(call, fold, GroupSumsJob{parts, totals}, stream);
}

cudaError_t fold_gradients(const Call &call, const Fold &fold, const Sums *parts, uint32_t roles,
                           cudaStream_t stream) {
    return launch_fold(call, fold, GradientsJob{parts, roles}, stream);
}

cudaError_t fold_columns(const Call &call, const double *parts, cudaStream_t stream) {
    constexpr int SHARED_BYTES = BLOCK / WARP * FOLDED_COLUMNS * sizeof(Total);
    int64_t width = call.tiling.extents[SPAN_INNER];
    int64_t blocks = call.rows.tables * ((width + FOLDED_COLUMNS - 1) / FOLDED_COLUMNS);
    return launch(columns_kernel, {blocks, BLOCK, SHARED_BYTES}, stream, call, parts,
                  static_cast<int>(call.rows.blocks));
}

cudaError_t tabulate_terms(const Call &call, Terms *terms, int64_t groups, cudaStream_t stream) {
    return launch(terms_kernel, grid_for(groups), stream, call, terms, groups);
}

cudaError_t merge_records(normkit_moments *total, const normkit_moments *part, int64_t count,
                          cudaStream_t stream) {
    return launch(merge_kernel<normkit_moments>, grid_for(count), stream, total, part, count);
}

cudaError_t merge_records(normkit_sums *total, const normkit_sums *part, int64_t count,
                          cudaStream_t stream) {
    return launch(merge_kernel<normkit_sums>, grid_for(count), stream, total, part, count);
}

} // namespace normkit
