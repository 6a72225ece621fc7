/* Measures the moments of f64 data, which has no wider type to fall back on.
 *
 * A thread makes three passes over its run on chip. The first finds the peak, whose power of two
 * becomes the unit, so that no square can overflow or vanish. The second finds a pivot next to the
 * mean, and the third sums about it. Runs and threads are then merged as pairs of numbers. */
#ifndef NORMKIT_CUDA_TALLY_CUH
#define NORMKIT_CUDA_TALLY_CUH

#include "cuda/worker.cuh"

namespace normkit {

/* hi + lo, with twice the precision of f64. */
struct Pair {
    double hi, lo;

    /* Knuth's two-sum. */
    DEVICE void add(double term) {
        double sum = hi + term;
        double taken = sum - hi;
        lo += (hi - (sum - taken)) + (term - taken);
        hi = sum;
    }
    DEVICE void add(Pair other) {
        lo += other.lo;
        add(other.hi);
    }
    DEVICE Pair scaled(double power) const { return {hi * power, lo * power}; }
    DEVICE Pair normalized() const {
        Pair pair{hi, 0};
        pair.add(lo);
        return pair;
    }
};

/* Units stop short of f64's limits, so that their reciprocals are normal numbers too. */
constexpr int FRACTION_BITS = 52, EXPONENT_BIAS = 1023, MOST_UNIT = 1000;

DEVICE int unit_exponent(double peak) {
    int exponent = static_cast<int>(same_bits<uint64_t>(peak) >> FRACTION_BITS) - EXPONENT_BIAS;
    return exponent > MOST_UNIT ? MOST_UNIT : exponent < -MOST_UNIT ? -MOST_UNIT : exponent;
}

/* 0 below the normal range. */
DEVICE double power_of_two(int exponent) {
    int field = exponent > -EXPONENT_BIAS ? exponent + EXPONENT_BIAS : 0;
    return same_bits<double>(static_cast<uint64_t>(field) << FRACTION_BITS);
}

/* As normkit_moments, in units of 2^exponent. */
struct Tally {
    Pair mean, squares;
    int count, exponent;

    DEVICE void raise_unit(int new_exponent) {
        double power = power_of_two(exponent - new_exponent);
        mean = mean.scaled(power);
        squares = squares.scaled(power).scaled(power);
        exponent = new_exponent;
    }
};

/* The update of merged_moments. */
DEVICE Tally merged(const Tally &a, const Tally &b) {
    Tally total = a.count < b.count ? b : a;
    Tally part = a.count < b.count ? a : b;
    if (part.count == 0) return total;
    int exponent = a.exponent < b.exponent ? b.exponent : a.exponent;
    total.raise_unit(exponent);
    part.raise_unit(exponent);

    double delta = (part.mean.hi - total.mean.hi) + (part.mean.lo - total.mean.lo);
    double step =
        delta * (static_cast<double>(part.count) / static_cast<double>(a.count + b.count));
    total.mean.add(step);
    total.mean = total.mean.normalized();
    total.squares.add(part.squares);
    total.squares.add(delta * step * static_cast<double>(total.count));
    total.count += part.count;
    return total;
}

DEVICE normkit_moments moments_of(const Tally &tally) {
    if (tally.count == 0) return normkit_moments{};
    Pair mean = tally.mean.normalized(), squares = tally.squares;
    normkit_moments moments{1.0 * tally.count, mean.hi,    mean.lo,
                            squares.hi,        squares.lo, 1.0 * tally.exponent};
    normkit_moments none{};
    share_exponent(&moments, &none);
    return moments;
}

/* What one thread has learnt of one cell in its current run. */
struct RunMeasure {
    int count = 0;
    double peak = 0, scale = 1, pivot = 0, drift = 0;
    Pair differences{}, squares{};

    DEVICE double difference(double x) const { return fma(x, scale, -pivot); }

    DEVICE void take(double x) {
        double d = difference(x);
        differences.add(d);
        squares.add(d * d);
    }

    DEVICE Tally tally(bool takes_mean) const {
        double sum = differences.hi + differences.lo;
        double offset = takes_mean ? sum / static_cast<double>(count) : 0;
        /* NaN if the peak is infinite, where RMS would otherwise give its other elements 0. */
        double poison = peak * 0;
        Tally result{Pair{pivot, offset}.normalized(), squares, count, unit_exponent(peak)};
        result.squares.add(poison - offset * sum);
        return result;
    }
};

/* Merges a run into the worker's tallies. */
template <class W>
DEVICE void tally_run(const W &worker, typename W::Run run, Tally (&tallies)[W::CELLS]) {
    RunMeasure measures[W::CELLS];
    auto for_each_element = [&](auto visit) {
        worker.for_each_slot(run, [&](auto slot) {
            Pack<W::LANES> x = worker.x(slot.held);
            uint32_t live = worker.live(slot.held);
#pragma unroll
            for (int lane = 0; lane < W::LANES; lane++)
                if (live >> lane & 1) visit(measures[lane % W::CELLS], x[lane]);
        });
    };
    bool takes_mean = worker.call.takes_mean();

    for_each_element([](auto &measure, double x) {
        measure.count++;
        measure.peak = fmax(measure.peak, fabs(x));
        measure.pivot = x;
    });
    for (auto &measure : measures) {
        measure.scale = power_of_two(-unit_exponent(measure.peak));
        measure.pivot = takes_mean ? measure.pivot * measure.scale : 0;
    }
    if (takes_mean) {
        for_each_element([](auto &measure, double x) { measure.drift += measure.difference(x); });
        for (auto &measure : measures)
            measure.pivot += measure.drift / static_cast<double>(measure.count);
    }
    for_each_element([](auto &measure, double x) { measure.take(x); });
#pragma unroll
    for (int cell = 0; cell < W::CELLS; cell++)
        if (measures[cell].count)
            tallies[cell] = merged(tallies[cell], measures[cell].tally(takes_mean));
}

/* Returns each owner its cell's record. The whole block calls it. */
template <class W> DEVICE Tally tally_cells(const W &worker) {
    Tally tallies[W::CELLS] = {};
    worker.walk(FIRST_WALK, [&](auto run) { tally_run(worker, run, tallies); });
    return worker.merge_for_owner([&](int /*cell*/) { return take_first(tallies); });
}

} // namespace normkit

#endif
