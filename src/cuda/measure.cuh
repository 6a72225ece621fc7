/* Measures the moments of f32 and 16-bit data, with no f64 for each element.
 *
 * A thread sums each run's differences from a pivot, and their squares. The pivot is the mean of at
 * least 1/F of the packs so far, this run's included, and is first moved if it falls short of that.
 * The squares are then at most F times those about the mean, and a sum that meets n roundings
 * leaves var within 3 F n.
 *
 * - 16-bit data leaves var 1,000 roundings. F is 8 for a first run, where n is 16, or 31 if it is
 *   the only one. Later F is at most 2, and n at most 72.
 * - f32 data leaves it 8. F is 4/3 and the sums are Kahan's. With the differences' own roundings,
 *   that comes to 5.
 *
 * A thread whose squares overflow or come near the subnormals measures again in f64. Threads merge
 * in f64. */
#ifndef NORMKIT_CUDA_MEASURE_CUH
#define NORMKIT_CUDA_MEASURE_CUH

#include "cuda/tally.cuh"

namespace normkit {

/* From here up, whatever underflowed in a sum of squares is too small to matter. */
constexpr float LEAST_SQUARES = 0x1p-80F;

/* NaN for an infinity, where RMS would otherwise give its other elements 0. */
DEVICE double wide_difference(float x, float pivot) {
    return static_cast<double>(x + x * 0) - pivot;
}

/* Sums about a pivot, which f64's spare digits allow to be any of the data. */
struct PivotSums {
    double differences, squares;
    float pivot;
    int count;
};

DEVICE PivotSums merged(const PivotSums &a, const PivotSums &b) {
    float pivot = a.count ? a.pivot : b.pivot;
    double shift = static_cast<double>(b.pivot) - pivot;
    double shifted = fma(static_cast<double>(b.count), shift, b.differences);
    return {a.differences + shifted, a.squares + fma(shift, b.differences + shifted, b.squares),
            pivot, a.count + b.count};
}

DEVICE normkit_moments moments_of(const PivotSums &sums) {
    if (sums.count == 0) return normkit_moments{};
    double count = sums.count, offset = sums.differences / count;
    double squares = fma(-offset, sums.differences, sums.squares);
    Pair mean = Pair{sums.pivot, offset}.normalized();
    return {count, mean.hi, mean.lo, squares < 0 ? 0 : squares, 0, 0};
}

/* Kahan's sum for f32 data. The plain sum of a split is well within the bound for 16-bit data. */
template <int LANES> struct RunningSum {
    float hi = 0, lo = 0;

    DEVICE void add_product(float a, float b) {
        if constexpr (LANES == 8) {
            hi = fmaf(a, b, hi);
        } else {
            float term = fmaf(a, b, lo), sum = hi + term;
            lo = term - (sum - hi);
            hi = sum;
        }
    }
    DEVICE float rounded() const { return LANES == 8 ? hi : hi + lo; }
    DEVICE double value() const { return LANES == 8 ? hi : static_cast<double>(hi) + lo; }
};

/* What one thread has learnt of one cell. */
template <int LANES> struct Measure {
    float pivot = 0;
    RunningSum<LANES> differences, squares;

    DEVICE void take(float x) {
        float difference = x - pivot;
        differences.add_product(difference, 1);
        squares.add_product(difference, difference);
    }

    /* `drift` is the sum of the differences that will take the count from `before` to `after`. */
    DEVICE void move_pivot(float drift, int before, int after) {
        float share = quick_reciprocal(static_cast<float>(after ? after : 1));
        float moved = fmaf(differences.hi + drift, share, pivot);
        float shift = moved - pivot, count = static_cast<float>(before);
        squares.add_product(shift, fmaf(count, shift, -2 * differences.hi));
        differences.add_product(-count, shift);
        pivot = moved;
    }
};

/* Calls visit(cell, x) for each live element of a pack. */
template <class W, class Visit> DEVICE void for_each_lane(const W &worker, int held, Visit visit) {
    Pack<W::LANES> x = worker.x(held);
    uint32_t live = worker.live(held);
#pragma unroll
    for (int lane = 0; lane < W::LANES; lane++)
        if (live >> lane & 1) visit(lane % W::CELLS, x[lane]);
}

/* One of the thread's cells in the block's tile. */
template <class W> OUT_OF_LINE PivotSums measured_in_f64(const Call &call, int cell) {
    W worker(call, blockIdx.x, false);
    PivotSums sums{};
    worker.walk_slots(LATER_WALK, [&](auto slot) {
        for_each_lane(worker, slot.held, [&](int of, float x) {
            if (of != cell) return;
            if (sums.count++ == 0 && call.takes_mean()) sums.pivot = x;
            double difference = wide_difference(x, sums.pivot);
            if (call.takes_mean()) sums.differences += difference;
            sums.squares = fma(difference, difference, sums.squares);
        });
    });
    return sums;
}

template <class W> class Measurer {
  public:
    DEVICE explicit Measurer(const W &worker)
        : worker_(worker), takes_mean_(worker.call.takes_mean()) {}

    DEVICE void take(typename W::Run run) {
        if (takes_mean_) {
            if (int wanted = packs_for_pivot(run.packs); wanted > pivot_packs_)
                move_pivots({run.first, wanted > packs_ ? wanted - packs_ : 0});
            constexpr int UNROLLED = !W::PLAIN ? 1 : W::LANES == 8 && !W::COLUMNS ? 4 : 2;
            worker_.template for_each_slot<UNROLLED>(run, [&](auto slot) { take_pack(slot.held); });
        } else {
            for_each_element(run, [&](int cell, float x) { of_[cell].squares.add_product(x, x); });
        }
        worker_.count_live(run, counts_);
        packs_ += run.packs;
        reject_underflow(run);
    }

    /* For each cell in turn. */
    DEVICE PivotSums record_of(int cell) {
        Of measure = take_first(of_);
        PivotSums sums{measure.differences.value(), measure.squares.value(), measure.pivot,
                       take_first(counts_.of_cell)};
        return RARELY(!(sums.squares <= DBL_MAX)) ? measured_in_f64<W>(worker_.call, cell) : sums;
    }

  private:
    using Of = Measure<W::LANES>;

    const W &worker_;
    bool takes_mean_;
    Of of_[W::CELLS];
    typename W::Counts counts_{};
    int packs_ = 0, pivot_packs_ = 0; /* How many were taken, and went into the pivots. */

    template <class Visit> DEVICE void for_each_element(typename W::Run run, Visit visit) const {
        worker_.for_each_slot(run, [&](auto slot) { for_each_lane(worker_, slot.held, visit); });
    }

    /* Before a run of `packs`. Where they hold unequal shares of a cell, only all will do. */
    DEVICE int packs_for_pivot(int packs) const {
        const Call &call = worker_.call;
        int all = packs_ + packs;
        bool is_ragged = !W::COLUMNS && call.tiling.extents[SPAN_INNER] % W::LANES != 0;
        if (!W::PLAIN && (is_ragged || call.has(MASK))) return all;
        return W::LANES == 4 ? all - (all >> 2) : packs_ ? (all + 1) >> 1 : (all + 7) >> 3;
    }

    /* To the mean of the earlier runs and of `sample`. */
    DEVICE void move_pivots(typename W::Run sample) {
        typename W::Counts after = counts_;
        worker_.count_live(sample, after);
        start_pivots(sample, counts_);
        pivot_packs_ = packs_ + sample.packs;
        if (W::PLAIN && W::COLUMNS && pivot_packs_ == 1) return;
        float drifts[W::CELLS] = {};
        for_each_element(sample, [&](int cell, float x) { drifts[cell] += x - of_[cell].pivot; });
        for (int cell = 0; cell < W::CELLS; cell++)
            of_[cell].move_pivot(drifts[cell], counts_[cell], after[cell]);
    }

    DEVICE void take_pack(int held) {
        if constexpr (W::LANES == 8 && !W::COLUMNS) {
            /* A sum for each pack keeps the chain of roundings short. */
            Of pack{of_[0].pivot, {}, {}};
            for_each_lane(worker_, held, [&](int /*cell*/, float x) { pack.take(x); });
            of_[0].differences.hi += pack.differences.hi;
            of_[0].squares.hi += pack.squares.hi;
        } else {
            for_each_lane(worker_, held, [&](int cell, float x) { of_[cell].take(x); });
        }
    }

    /* A cell's first element is its first pivot, so that constant data has no differences. */
    DEVICE void start_pivots(typename W::Run run, typename W::Counts before) {
        if constexpr (W::PLAIN) {
            if (before[0]) return;
            Pack<W::LANES> x = worker_.x(run.first.held);
            for (int cell = 0; cell < W::CELLS; cell++) of_[cell].pivot = x[cell];
        } else {
            for_each_element(run, [&](int cell, float x) {
                if (before[cell]++ == 0) of_[cell].pivot = x;
            });
        }
    }

    /* Small squares are sound only if the data is constant. Otherwise they become NaN. */
    DEVICE void reject_underflow(typename W::Run run) {
        float least = of_[0].squares.hi;
        for (int cell = 1; cell < W::CELLS; cell++) least = fminf(least, of_[cell].squares.hi);
        if (!RARELY(least < LEAST_SQUARES)) return;
        for_each_element(run, [&](int cell, float x) {
            Of &measure = of_[cell];
            if (measure.squares.hi < LEAST_SQUARES &&
                (x != measure.pivot || measure.differences.hi != 0))
                measure.squares.hi = NAN;
        });
    }
};

/* Returns each owner its cell's record, for `moments_of`. The whole block calls it. */
template <class W> DEVICE auto measure_cells(const W &worker) {
    if constexpr (W::LANES == 2) {
        return tally_cells(worker);
    } else {
        Measurer<W> measurer(worker);
        worker.walk(FIRST_WALK, [&](auto run) { measurer.take(run); });
        return worker.template merge_for_owner < W::PLAIN
                   ? W::CELLS
                   : 1 > ([&](int cell) { return measurer.record_of(cell); });
    }
}

} // namespace normkit

#endif
