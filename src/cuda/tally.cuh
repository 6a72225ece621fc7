/* Measures moments in the data's own arithmetic, so that f32 and 16-bit data need no f64.
 *
 * A thread makes three passes over its run on chip. The first finds the peak, whose power of two
 * becomes the unit, so that no square can overflow or vanish. The second finds a pivot next to the
 * mean, and the third sums about it. Runs and threads are then merged as pairs of numbers. */
#ifndef NORMKIT_CUDA_TALLY_CUH
#define NORMKIT_CUDA_TALLY_CUH

#include "cuda/worker.cuh"

namespace normkit {

/* hi + lo, with twice the precision of Real. */
template <class Real> struct Pair {
    Real hi, lo;

    /* Knuth's two-sum. */
    DEVICE void add(Real term) {
        Real sum = hi + term;
        Real taken = sum - hi;
        lo += (hi - (sum - taken)) + (term - taken);
        hi = sum;
    }
    DEVICE void add(Pair other) {
        lo += other.lo;
        add(other.hi);
    }
    DEVICE Pair scaled(Real power) const { return {hi * power, lo * power}; }
    DEVICE Pair normalized() const {
        Pair pair{hi, 0};
        pair.add(lo);
        return pair;
    }
};

/* The exponent field of a number, and the power of two that has a given exponent. */
template <class Real> struct Binary {
    using Bits = std::conditional_t<sizeof(Real) == 4, uint32_t, uint64_t>;
    static constexpr int FRACTION_BITS = sizeof(Real) == 4 ? 23 : 52;
    static constexpr int BIAS = sizeof(Real) == 4 ? 127 : 1023;
    /* Units stop short of the type's limits, so that their reciprocals are normal numbers too. */
    static constexpr int MOST_UNIT = sizeof(Real) == 4 ? 110 : 1000;

    static DEVICE int unit_exponent(Real peak) {
        int exponent = static_cast<int>(same_bits<Bits>(peak) >> FRACTION_BITS) - BIAS;
        return exponent > MOST_UNIT ? MOST_UNIT : exponent < -MOST_UNIT ? -MOST_UNIT : exponent;
    }
    /* 0 below the normal range. */
    static DEVICE Real power(int exponent) {
        return same_bits<Real>(static_cast<Bits>(exponent > -BIAS ? exponent + BIAS : 0)
                               << FRACTION_BITS);
    }
};

/* As normkit_moments, in units of 2^exponent. */
template <class Real> struct Tally {
    Pair<Real> mean, squares;
    int count, exponent;

    DEVICE void raise_unit(int new_exponent) {
        Real power = Binary<Real>::power(exponent - new_exponent);
        mean = mean.scaled(power);
        squares = squares.scaled(power).scaled(power);
        exponent = new_exponent;
    }
};

/* The update of merged_moments. */
template <class Real> DEVICE Tally<Real> merged(const Tally<Real> &a, const Tally<Real> &b) {
    Tally<Real> total = a.count < b.count ? b : a;
    Tally<Real> part = a.count < b.count ? a : b;
    if (part.count == 0) return total;
    int exponent = a.exponent < b.exponent ? b.exponent : a.exponent;
    total.raise_unit(exponent);
    part.raise_unit(exponent);

    Real delta = (part.mean.hi - total.mean.hi) + (part.mean.lo - total.mean.lo);
    Real step = delta * (static_cast<Real>(part.count) / static_cast<Real>(a.count + b.count));
    total.mean.add(step);
    total.mean = total.mean.normalized();
    total.squares.add(part.squares);
    total.squares.add(delta * step * static_cast<Real>(total.count));
    total.count += part.count;
    return total;
}

template <class Real> DEVICE normkit_moments moments_of(const Tally<Real> &tally) {
    if (tally.count == 0) return normkit_moments{};
    bool narrow = sizeof(Real) == 4;
    double unit = narrow ? Binary<double>::power(tally.exponent) : 1;
    auto mean = Pair<double>{tally.mean.hi, tally.mean.lo}.scaled(unit).normalized();
    auto squares = Pair<double>{tally.squares.hi, tally.squares.lo}.scaled(unit * unit);
    normkit_moments moments{static_cast<double>(tally.count),
                            mean.hi,
                            mean.lo,
                            squares.hi,
                            squares.lo,
                            narrow ? 0 : static_cast<double>(tally.exponent)};
    if (!narrow) {
        normkit_moments none{};
        share_exponent(&moments, &none);
    }
    return moments;
}

/* What one thread has learnt of one cell in its current run. */
template <int LANES> struct RunMeasure {
    using Real = RealOf<LANES>;
    int count = 0;
    Real peak = 0, scale = 1, pivot = 0, drift = 0;
    Pair<Real> differences{}, squares{};

    DEVICE Real difference(Real x) const { return fma(x, scale, -pivot); }

    /* Plain f32 sums of a run are well within the bound for 16-bit data. */
    DEVICE void take(Real x) {
        Real d = difference(x);
        if constexpr (LANES == 8) {
            differences.hi += d;
            squares.hi = fma(d, d, squares.hi);
        } else {
            differences.add(d);
            squares.add(d * d);
        }
    }

    DEVICE Tally<Real> tally(bool takes_mean) const {
        Real sum = differences.hi + differences.lo;
        Real offset = takes_mean ? sum / static_cast<Real>(count) : 0;
        /* NaN if the peak is infinite, where RMS would otherwise give its other elements 0. */
        Real poison = peak * 0;
        Tally<Real> result{Pair<Real>{pivot, offset}.normalized(), squares, count,
                           Binary<Real>::unit_exponent(peak)};
        result.squares.add(poison - offset * sum);
        return result;
    }
};

/* Merges the worker's current run into its tallies. */
template <class W>
DEVICE void measure_run(const W &worker, Tally<typename W::Real> (&tallies)[W::CELLS]) {
    using Real = typename W::Real;
    RunMeasure<W::LANES> measures[W::CELLS];
    auto for_each_element = [&](auto visit) {
        worker.for_each_slot([&](int slot) {
            Pack<W::LANES> x = worker.x(slot);
            uint32_t live = worker.live(slot);
#pragma unroll
            for (int lane = 0; lane < W::LANES; lane++)
                if (live >> lane & 1) visit(measures[lane % W::CELLS], x[lane]);
        });
    };
    bool takes_mean = worker.call.takes_mean();

    for_each_element([](auto &measure, Real x) {
        measure.count++;
        measure.peak = fmax(measure.peak, fabs(x));
        measure.pivot = x;
    });
    for (auto &measure : measures) {
        measure.scale = Binary<Real>::power(-Binary<Real>::unit_exponent(measure.peak));
        measure.pivot = takes_mean ? measure.pivot * measure.scale : 0;
    }
    if (takes_mean) {
        for_each_element([](auto &measure, Real x) { measure.drift += measure.difference(x); });
        for (auto &measure : measures)
            measure.pivot += measure.drift / static_cast<Real>(measure.count);
    }
    for_each_element([](auto &measure, Real x) { measure.take(x); });
#pragma unroll
    for (int cell = 0; cell < W::CELLS; cell++)
        if (measures[cell].count)
            tallies[cell] = merged(tallies[cell], measures[cell].tally(takes_mean));
}

} // namespace normkit

#endif
