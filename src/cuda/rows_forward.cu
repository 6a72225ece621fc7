/* The forward kernel for rows: y = (x + residual - mean) * rstd * gamma + beta, from one read.
 *
 * A row is summed about a pivot of 0, and again about its mean if that proves large. Let r be the
 * distance from pivot to mean, in deviations. If squares meet a roundings and terms b, var is
 * within (a (1 + r^2) + 2 b r sqrt(1 + r^2)) roundings, and the mean within b sqrt(1 + r^2) of a
 * deviation.
 *
 * - f32 data. y may be off by 8u, of which x - pivot, rstd, xhat and 1 + gamma take one each. So
 *   var may be off by 8u, or 10u about 0. Sums are in f64 once they leave the thread, so a is 7 and
 *   b is 5, or 5 and 4 about 0. So r^2 may be 1/256, or 1/8.
 * - 16-bit data. u is 64 roundings, which leaves var 1,000. With a and b under 24, all in f32, it
 *   loses fewer than 250 while r^2 is at most 4. */
#include "cuda/measure.cuh"
#include "cuda/rows.cuh"

namespace normkit {
namespace {

template <class Total> struct Measured {
    static constexpr bool HAS_DY = false;
    Total differences, squares;
    float pivot;
    int32_t is_sound;
};

/* A row's sums, and what follows from them. */
template <class Total> struct RowMeasure {
    RowSums<Total> sums;
    Total offset; /* From the pivot to the mean. */
    bool off_center;

    /* From the least up, whatever underflowed is too small to matter. */
    DEVICE bool is_sound() const {
        bool is_tiny = sums.products < LEAST_SQUARES && sums.products != 0;
        return !off_center && !is_tiny && sums.products <= 0x1p120F;
    }
};

template <normkit_dtype TYPE, bool CENTERED> class Forward {
  public:
    DEVICE explicit Forward(const Call &call)
        : call_(call), worker_(call), adder_(call, call.rows.team, worker_.member) {}

    DEVICE void run() {
        worker_.start([](Cell /*cell*/, Record & /*record*/) {});
        worker_.for_each_row([&](int number, int packs) { take_row(number, packs); });
    }

  private:
    using Total = TotalOf<TYPE>;
    using Record = Measured<Total>;
    using W = RowWorker<TYPE, Record>;
    using Values = typename W::Values;
    static constexpr int LANES = W::LANES;
    /* A constant row needs two: one to come within a few roundings, and one to land on it. */
    static constexpr int MOST_MOVES = 2;

    const Call &call_;
    const W worker_;
    TeamAdder<Total, CENTERED> adder_;

    DEVICE void take_row(int number, int packs) {
        Values x[ROW_PACKS];
        worker_.add_residual(packs);
        /* Opaque, or they would be unpacked again for y. */
        for (int pack = 0; pack < ROW_PACKS; pack++)
            x[pack] = opaque_real(W::values(worker_.staged(W::STAGED_X, pack)));
        worker_.request_inputs(number + call_.rows.teams);

        float pivot = 0;
        RowMeasure<Total> measure = measured(x, packs, pivot);
        /* A team of several warps is the whole block. One within a warp may be brought round by its
         * neighbours, and then finds the same sums again. */
#pragma unroll 1
        for (int moves = 0; CENTERED && RARELY(any_in_warp(measure.off_center)); moves++) {
            if (moves == MOST_MOVES) break;
            if (measure.off_center) pivot = static_cast<float>(pivot + measure.offset);
            measure = measured(x, packs, pivot);
        }
        if (packs == 0) return;

        Row<Record> &row = worker_.row(number);
        bool is_sound = measure.is_sound();
        if (worker_.member == 0)
            row.record = {CENTERED ? measure.sums.terms : 0, measure.sums.products, pivot,
                          is_sound};
        if (!RARELY(!is_sound))
            write(row, x, packs, pivot, measure);
        else if (worker_.member == 0)
            has_doubts(call_) = true;
    }

    DEVICE RowMeasure<Total> measured(const Values (&x)[ROW_PACKS], int packs, float pivot) {
        SumTree<LANES> tree;
        W::for_each_pack(packs, [&](int pack) {
            Values differences = x[pack] - splat<LANES>(pivot);
            tree.take(pack, differences, differences);
        });
        RowSums<float> own = tree.sums();
        /* So that only zeros sum to 0. */
        if (RARELY(own.products == 0)) {
            W::for_each_pack(packs, [&](int pack) {
                for (float lane : x[pack].lane)
                    own.products = lane == pivot ? own.products : FLT_MIN;
            });
        }
        RowSums<Total> sums = adder_({own.terms, own.products});
        if (!CENTERED) return {sums, 0, false};
        Total offset = sums.terms * call_.factors<Total>().mean_share;
        /* r^2 / (1 + r^2). */
        Total most = LANES == 8 ? 4.0F / 5 : pivot == 0 ? 1.0F / 9 : 1.0F / 257;
        return {sums, offset, offset * sums.terms > most * sums.products};
    }

    DEVICE Total rstd_of(const RowMeasure<Total> &measure) const {
        const RowFactors<Total> &f = call_.factors<Total>();
        Total squares = measure.sums.products;
        if (CENTERED) squares = fma(-measure.offset, measure.sums.terms, squares);
        Total inside = fma(squares, f.var_share, f.eps_inside);
        if constexpr (LANES == 4)
            return 1 / fmax(sqrt(inside) + f.eps_outside, f.eps_floor);
        else
            return quick_reciprocal(
                fmaxf(fmaf(inside, quick_reciprocal_root(inside), f.eps_outside), f.eps_floor));
    }

    DEVICE void write(const Row<Record> &row, Values (&x)[ROW_PACKS], int packs, float pivot,
                      const RowMeasure<Total> &measure) const {
        uint4 bits[ROW_PACKS];
        if (call_.has(SUM)) {
            for (int pack = 0; pack < ROW_PACKS; pack++) bits[pack] = packed(TYPE, x[pack]);
            worker_.store(row.sum, bits, packs);
        }
        if (CENTERED && RARELY(pivot != 0))
            for (Values &pack : x) pack = opaque_real(pack - splat<LANES>(pivot));
        Total wide_rstd = rstd_of(measure);
        auto rstd = static_cast<float>(wide_rstd);
        auto shift = static_cast<float>(-measure.offset * wide_rstd);
        W::for_each_pack(packs, [&](int pack) {
            Values y = worker_.parameter(GAMMA, pack);
            if constexpr (CENTERED) {
                Values beta = worker_.parameter(BETA, pack);
                for (int lane = 0; lane < LANES; lane++)
                    y[lane] = fmaf(fmaf(x[pack][lane], rstd, shift), y[lane], beta[lane]);
            } else {
                y = x[pack] * splat<LANES>(rstd) * y;
            }
            bits[pack] = packed(TYPE, y);
        });
        worker_.store(row.out, bits, packs);
    }
};

template <class Total> DEVICE normkit_moments row_moments(const Call &call, Measured<Total> row) {
    return moments_of(PivotSums{call.takes_mean() ? row.differences : 0, row.squares, row.pivot,
                                static_cast<int>(call.tiling.extents[SPAN_INNER])});
}

/* The whole block calls it. */
DEVICE void take_wide_row(const Call &call, Cell cell, TeamAdder<double, true> &adder) {
    WideRow row(call, cell);
    float pivot = call.takes_mean() ? static_cast<float>(row.x(0)) : 0;
    RowSums<double> sums{};
    row.for_each_column([&](int column) {
        double difference = wide_difference(static_cast<float>(row.x(column)), pivot);
        sums = {sums.terms + difference, fma(difference, difference, sums.products)};
    });
    sums = adder(sums);
    normkit_moments moments =
        row_moments(call, Measured<double>{sums.terms, sums.products, pivot, 1});
    if (thread_in_block() == 0) save_statistics(call, cell, moments);
    Terms terms;
    start_terms(call, statistics_of(call, moments), terms);
    row.for_each_column([&](int column) {
        double x = row.x(column);
        if (call.has(SUM)) row.store(SUM, column, x);
        row.store(OUT, column, affine(x, row.gamma(column), row.load(BETA, column), terms));
    });
}

/* Saves the statistics, and takes the doubtful rows. */
template <class Total> OUT_OF_LINE void finish_rows(const Call &call) {
    auto record_of = [&](int number) { return row_at<Measured<Total>>(call, number).record; };
    BlockRows rows(call);
    __syncthreads();
    if (call.present & SAVED_STATISTICS) {
        rows.share_out([&](int number) {
            Measured<Total> row = record_of(number);
            if (row.is_sound) save_statistics(call, rows.cell(number), row_moments(call, row));
        });
    }
    if (!RARELY(has_doubts(call))) return;
    TeamAdder<double, true> adder(call, call.rows.threads, thread_in_block());
#pragma unroll 1
    for (int number = 0; number < rows.count; number++)
        if (!record_of(number).is_sound) take_wide_row(call, rows.cell(number), adder);
}

template <normkit_dtype TYPE, bool CENTERED>
__global__ void __launch_bounds__(FORWARD_ROW_THREADS, 1)
    rows_forward_kernel(GRID_CONSTANT(Call) padded_call) {
    Forward<TYPE, CENTERED>(padded_call.value).run();
    finish_rows<TotalOf<TYPE>>(padded_call.value);
}

struct ForwardKernels {
    template <normkit_dtype TYPE, bool CENTERED> static auto of() {
        return &rows_forward_kernel<TYPE, CENTERED>;
    }
};

} // namespace

cudaError_t launch_rows_forward(const Call &call, cudaStream_t stream) {
    return launch_rows<ForwardKernels>(call, stream);
}

} // namespace normkit
