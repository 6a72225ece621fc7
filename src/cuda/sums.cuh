/* Backward's sums of g and g * xhat.
 *
 * f32 sums last for one run of f32 data, or one split of 16-bit data, and are then added up in f64.
 * A thread whose sums meet an extreme takes them again in f64. For f64 data they are pairs. */
#ifndef NORMKIT_CUDA_SUMS_CUH
#define NORMKIT_CUDA_SUMS_CUH

#include "cuda/formulas.cuh"
#include "cuda/tally.cuh"

namespace normkit {

/* The record that the workspace holds, for either arithmetic. */
struct Sums {
    Pair g, g_xhat;
    int64_t count;

    DEVICE normkit_sums stored() const { return {g.hi, g.lo, g_xhat.hi, g_xhat.lo}; }
    DEVICE Sums times(double factor) const {
        return {g.scaled(factor), g_xhat.scaled(factor), count};
    }
};
static_assert(sizeof(Sums) <= sizeof(normkit_moments), "as the route reserves");

DEVICE Sums merged(Sums a, const Sums &b) {
    a.g.add(b.g);
    a.g_xhat.add(b.g_xhat);
    a.count += b.count;
    return a;
}

struct PlainSums {
    double g, g_xhat;
    int64_t count;

    DEVICE Sums widened() const { return {{g, 0}, {g_xhat, 0}, count}; }
};

DEVICE PlainSums merged(const PlainSums &a, const PlainSums &b) {
    return {a.g + b.g, a.g_xhat + b.g_xhat, a.count + b.count};
}

/* One thread's sums for one cell, for data of so many lanes. */
template <int LANES> struct QuickSums {
    float g = 0, g_xhat = 0;
    PlainSums earlier{};

    DEVICE void end_run() {
        if constexpr (LANES == 4) {
            earlier = total(0);
            g = g_xhat = 0;
        }
    }
    DEVICE PlainSums total(int count) const {
        if constexpr (LANES == 4)
            return {earlier.g + g, earlier.g_xhat + g_xhat, count};
        else
            return {g, g_xhat, count};
    }
};

template <class W, class ElementsOf>
DEVICE Sums sum_in_pairs(const W &worker, Cells<W> &cells, ElementsOf elements_of) {
    Sums sums[W::CELLS] = {};
    worker.walk_slots(FIRST_WALK, [&](auto slot) {
        auto in = elements_of(slot);
        Pack<W::LANES> g = cells.dz(slot, in);
        if (worker.call.weighs_elements) g = g * in.gamma;
#pragma unroll
        for (int lane = 0; lane < W::LANES; lane++) {
            if (!(in.live >> lane & 1)) continue;
            Sums &sum = sums[lane % W::CELLS];
            sum.g.add(g[lane]);
            sum.g_xhat.add(g[lane] * xhat_of(in.x[lane], *in.all(lane)));
            sum.count++;
        }
    });
    return worker.merge_for_owner([&](int /*cell*/) { return take_first(sums); });
}

/* One of the thread's cells, in f64. */
template <class W, class ElementsOf>
DEVICE void sum_carefully(const W &worker, Cells<W> &cells, ElementsOf elements_of, int cell,
                          PlainSums &sums) {
    Activation<float> activation(worker.call);
    sums.g = sums.g_xhat = 0;
    worker.walk_slots(LATER_WALK, [&](auto slot) {
#pragma unroll 1
        for (int lane = cell; lane < W::LANES; lane += W::CELLS) {
            if (!(worker.live(slot.held) >> lane & 1)) continue;
            LaneInputs one = cells.lane_inputs(slot, lane, elements_of(slot).picked_terms(lane));
            double g = dz_of(activation, one);
            if (worker.call.weighs_elements) g *= one.gamma;
            sums.g += g;
            sums.g_xhat += g * xhat_of(one.x, *one.terms);
        }
    });
}

template <class W, class ElementsOf>
DEVICE PlainSums sum_quickly(const W &worker, Cells<W> &cells, ElementsOf elements_of) {
    constexpr int LANES = W::LANES;
    const Call &call = worker.call;
    QuickSums<LANES> sums[W::CELLS];
    typename W::Counts counts{};
    worker.walk(FIRST_WALK, [&](auto run) {
        worker.count_live(run, counts);
        auto add = [&](const auto &in, const Pack<LANES> &g) {
            Pack<LANES> xhat = only(in.live, in.quick_xhat());
            for (int lane = 0; lane < LANES; lane++) {
                QuickSums<LANES> &sum = sums[lane % W::CELLS];
                sum.g += g[lane];
                sum.g_xhat = fmaf(g[lane], xhat[lane], sum.g_xhat);
            }
        };
        /* Planes have no registers for a second loop, and less to gain. */
        if (W::PLAIN && W::COLUMNS && !call.weighs_elements &&
            !Activation<float>(call).is_present()) {
            worker.for_each_slot(run, [&](auto slot) {
                add(elements_of(slot), quick_g(splat<LANES>(1), worker.dy(slot.held)));
            });
        } else {
            worker.for_each_slot(run, [&](auto slot) {
                auto in = elements_of(slot);
                Pack<LANES> dz = cells.dz(slot, in);
                add(in, call.weighs_elements ? only(in.live, quick_g(in.gamma, dz))
                                             : quick_g(splat<LANES>(1), dz));
            });
        }
        for (auto &sum : sums) sum.end_run();
    });
    return worker.merge_for_owner([&](int cell) {
        PlainSums total = take_first(sums).total(take_first(counts.of_cell));
        if (RARELY(!(fabs(total.g) + fabs(total.g_xhat) <= DBL_MAX)))
            sum_carefully(worker, cells, elements_of, cell, total);
        return total;
    });
}

/* Sums over the worker's split, and returns each owner its cell's total. `elements_of(slot)` gives
 * a pack's inputs. g is dz alone unless gamma varies within the cell. The whole block calls it. */
template <class W, class ElementsOf>
DEVICE Sums sum_cells(const W &worker, Cells<W> &cells, ElementsOf elements_of) {
    if constexpr (W::LANES == 2)
        return sum_in_pairs(worker, cells, elements_of);
    else
        return sum_quickly(worker, cells, elements_of).widened();
}

} // namespace normkit

#endif
