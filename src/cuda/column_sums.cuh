/* dgamma and dbeta from rows that are on chip for dx, which saves reading them again.
 *
 * Each thread takes some of a tile's columns, and keeps their totals as f32 in shared memory. It
 * moves them to its own row of a table in the workspace before rounding can build up, and adds any
 * extreme there directly, in f64. A fold then adds up the rows. */
#ifndef NORMKIT_CUDA_COLUMN_SUMS_CUH
#define NORMKIT_CUDA_COLUMN_SUMS_CUH

#include "cuda/formulas.cuh"
#include "cuda/worker.cuh"

namespace normkit {

/* Two of a table's doubles, moved as one vector. */
struct alignas(PACK_BYTES) TwoParts {
    double first, second;
};

template <class W> class ColumnTotals {
  public:
    static constexpr bool POSSIBLE = !W::COLUMNS && W::LANES != 2;

    DEVICE ColumnTotals(const Call &call, double *parts) : call_(call), parts_(parts) {}

    /* Every thread's packs, and the terms for xhat, must be in shared memory. */
    DEVICE void take_tile(const W &worker, uint32_t round, bool last) {
        if (round == 0) has_parts() = false;
        uint32_t earlier = round % MOST_TILES;
        for_each_column([&](int step, int number) {
            Pack<LANES> dgamma = splat<LANES>(0), dbeta = dgamma;
            for_each_row(worker, step, [&](const auto &in, const Pack<LANES> &dz) {
                Pack<LANES> g = quick_g(in.gamma, dz);
                Pack<LANES> xhat = only(in.live, in.quick_xhat());
                for (int lane = 0; lane < LANES; lane++)
                    dgamma[lane] = fmaf(g[lane], xhat[lane], dgamma[lane]);
                dbeta = dbeta + g;
            });
            if (RARELY(!(magnitude(dgamma) + magnitude(dbeta) < MOST_SUM)))
                divert_extremes(worker, step, dgamma, dbeta);
            int tables = call_.tiling.column_sums.tables;
            if (call_.has(DGAMMA)) add_to_totals(number * tables, earlier, dgamma);
            if (call_.has(DBETA)) add_to_totals(number * tables + tables - 1, earlier, dbeta);
        });
        if (earlier == MOST_TILES - 1 || last) update_parts(true);
    }

  private:
    static constexpr int LANES = W::LANES, VECTORS = LANES / 4;
    /* With a tile's own few rows, that keeps a sum within 32 roundings for f32 data, and 1024 for
     * 16-bit data. */
    static constexpr int MOST_TILES = LANES == 4 ? 16 : 512;
    /* So many tiles' sums below this cannot overflow. NaN fails the test. */
    static constexpr float MOST_SUM = 0x1p110F;

    const Call &call_;
    double *parts_;

    /* Whether the thread has written its parts. There is no register to spare for it. */
    DEVICE bool &has_parts() const {
        return shared_at<bool>(call_.tiling.shared.has_parts)[thread_in_block()];
    }

    DEVICE int across() const { return call_.tiling.column_sums.threads_across; }
    DEVICE int first_row() const { return thread_in_block() >> (__ffs(across()) - 1); }
    DEVICE int row_sets() const { return BLOCK >> (__ffs(across()) - 1); }

    /* Calls visit(step, number) for each of the thread's packs of columns. */
    template <class Visit> DEVICE void for_each_column(Visit visit) const {
        auto steps = static_cast<int>(call_.tiling.steps);
#pragma unroll 1
        for (int step = thread_in_block() & (across() - 1); step < steps; step += BLOCK)
            visit(step, step / BLOCK);
    }

    /* Calls visit(elements, dz) for each of the thread's rows, with a gamma of 1. */
    template <class Visit> DEVICE void for_each_row(const W &worker, int step, Visit visit) const {
        const Tiling &tiling = call_.tiling;
        int first = (step >> tiling.team_shift) * BLOCK + (step & (tiling.team - 1));
#pragma unroll 1
        for (int row = first_row(), rows = worker.busy_teams(); row < rows; row += row_sets()) {
            int held = first + row * tiling.team;
            const Terms *all = shared_at<Terms>(tiling.shared.terms) + row;
            /* Owners are still writing the other terms. */
            GroupTerms terms[] = {
                {{all->quick.mean_hi, all->quick.rstd, all->quick.shift, 0, 0, 0}, all}};
            Elements<LANES, 1> in{worker.live(held), worker.x(held), splat<LANES>(1), terms};
            visit(in, only(in.live, worker.dy(held)));
        }
    }

    DEVICE uint4 &totals(int number, int vector) const {
        int held = (number * VECTORS + vector) * BLOCK + thread_in_block();
        return shared_at<uint4>(call_.tiling.shared.totals)[held];
    }

    /* The totals hold so many `earlier` tiles. */
    DEVICE void add_to_totals(int number, uint32_t earlier, const Pack<LANES> &sums) const {
#pragma unroll
        for (int vector = 0; vector < VECTORS; vector++) {
            auto four = earlier ? same_bits<Pack<4>>(totals(number, vector)) : splat<4>(0);
            for (int i = 0; i < 4; i++) four[i] += sums[4 * vector + i];
            totals(number, vector) = same_bits<uint4>(four);
        }
    }

    /* A table's rows are padded to whole packs, so these are aligned. */
    DEVICE double *parts_of(int table, int step) const {
        const Tiling &tiling = call_.tiling;
        int row = table * tiling.column_sums.rows + static_cast<int>(blockIdx.x) * row_sets();
        return parts_ + ((row + first_row()) * tiling.steps + step) * LANES;
    }

    /* Adds to the thread's parts, which start at 0: its totals, or else nothing. */
    DEVICE void update_parts(bool with_totals) {
        int tables = call_.tiling.column_sums.tables;
        bool adds = has_parts();
        for_each_column([&](int step, int number) {
#pragma unroll 1
            for (int i = 0; i < tables * VECTORS; i++) {
                auto four = same_bits<Pack<4>>(totals(number * tables, i));
                auto *parts =
                    reinterpret_cast<TwoParts *>(parts_of(i / VECTORS, step)) + i % VECTORS * 2;
                for (int half = 0; half < 2; half++) {
                    TwoParts two{};
                    if (adds) two = parts[half];
                    if (with_totals)
                        two = {two.first + four[2 * half], two.second + four[2 * half + 1]};
                    parts[half] = two;
                }
            }
        });
        has_parts() = true;
    }

    /* Takes each lane that is too large, or NaN, out of the tile's sums. */
    DEVICE void divert_extremes(const W &worker, int step, Pack<LANES> &dgamma,
                                Pack<LANES> &dbeta) {
        if (!has_parts()) update_parts(false);
        uint32_t sound = 0;
        for (int lane = 0; lane < LANES; lane++)
            if (fabsf(dgamma[lane]) + fabsf(dbeta[lane]) < MOST_SUM) sound |= 1U << lane;
        dgamma = only(sound, dgamma);
        dbeta = only(sound, dbeta);
        double *of_gamma = parts_of(0, step);
        double *of_beta = parts_of(call_.tiling.column_sums.tables - 1, step);
        for_each_row(worker, step, [&](auto in, Pack<LANES> dz) {
#pragma unroll 1
            for (int lane = 0; lane < LANES; lane++) {
                float x = take_first(in.x.lane);
                double g = take_first(dz.lane);
                if (!((in.live & ~sound) >> lane & 1)) continue;
                if (call_.has(DGAMMA)) of_gamma[lane] += g * xhat_of(x, *in.all(0));
                if (call_.has(DBETA)) of_beta[lane] += g;
            }
        });
    }
};

} // namespace normkit

#endif
