/* Backward's sums of g and g * xhat. f32 sums last for one run and are then added up in f64; f64
 * sums are pairs throughout. */
#ifndef NORMKIT_CUDA_SUMS_CUH
#define NORMKIT_CUDA_SUMS_CUH

#include "cuda/formulas.cuh"
#include "cuda/tally.cuh"

namespace normkit {

/* The record that the workspace holds, for either arithmetic. */
struct Sums {
    Pair<double> g, g_xhat;
    int64_t count;

    DEVICE normkit_sums stored() const { return {g.hi, g.lo, g_xhat.hi, g_xhat.lo}; }
    DEVICE Sums widened() const { return *this; }
    DEVICE Sums times(double factor) const {
        return {g.scaled(factor), g_xhat.scaled(factor), count};
    }
};
static_assert(sizeof(Sums) <= sizeof(normkit_moments), "as the policy reserves");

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

OUT_OF_LINE double careful_xhat(float x, const Terms *terms) { return xhat_of(x, *terms); }

/* One thread's sums for one cell. */
template <class Real> class Summer;

template <> class Summer<double> {
  public:
    using Record = Sums;

    DEVICE void take(double x, double gamma, double dz, const GroupTerms &terms) {
        double g = gamma * dz;
        sums_.g.add(g);
        sums_.g_xhat.add(g * xhat_of(x, *terms.all));
        sums_.count++;
    }
    DEVICE void end_run() {}
    DEVICE Record record() const { return sums_; }

  private:
    Sums sums_{};
};

template <> class Summer<float> {
  public:
    using Record = PlainSums;

    DEVICE void take(float x, float gamma, float dz, const GroupTerms &terms) {
        float g = quick_g(gamma, dz);
        float g_xhat = g * quick_xhat(x, terms.quick);
        count_++;
        /* No run of such terms can overflow. NaN fails the test. */
        if (fabsf(g) + fabsf(g_xhat) < 0x1p100F) {
            run_g_ += g;
            run_g_xhat_ += g_xhat;
        } else {
            double wide_g = static_cast<double>(gamma) * dz;
            g_ += wide_g;
            g_xhat_ += wide_g * careful_xhat(x, terms.all);
        }
    }
    DEVICE void end_run() {
        g_ += run_g_;
        g_xhat_ += run_g_xhat_;
        run_g_ = run_g_xhat_ = 0;
    }
    DEVICE Record record() const { return {g_, g_xhat_, count_}; }

  private:
    double g_ = 0, g_xhat_ = 0;
    float run_g_ = 0, run_g_xhat_ = 0;
    int count_ = 0;
};

/* Sums over the worker's split, and returns each owner its cell's total. `elements_of(slot)` gives
 * a pack's inputs. Unless `weighed`, g is dz alone. The whole block calls it. */
template <class W, class ElementsOf>
DEVICE Sums sum_cells(W &worker, bool weighed, ElementsOf elements_of) {
    using Real = typename W::Real;
    Activation<Real> activation(worker.call.op.activation);
    Summer<Real> summers[W::CELLS];
    worker.for_each_run([&] {
        worker.stage(WITH_DY);
        worker.for_each_slot([&](int slot) {
            auto in = elements_of(slot);
            Pack<W::LANES> dz = in.dz(worker.call, activation, worker.dy(slot));
            in.for_each_live([&](int lane, const GroupTerms &terms) {
                summers[lane % W::CELLS].take(in.x[lane], weighed ? in.gamma[lane] : 1, dz[lane],
                                              terms);
            });
        });
        for (auto &summer : summers) summer.end_run();
    });
    typename Summer<Real>::Record records[W::CELLS];
    for (int cell = 0; cell < W::CELLS; cell++) records[cell] = summers[cell].record();
    return worker.merge_for_owner(records).widened();
}

} // namespace normkit

#endif
