/* The formulas for one element, forward and backward.
 *
 * In f32 each is tried quickly, and checked for anything that overflowed or came near the
 * subnormals. Only an element that fails goes through f64, out of line. The choice depends on that
 * element and its group alone, so backward finds forward's pre-activation bit for bit. */
#ifndef NORMKIT_CUDA_FORMULAS_CUH
#define NORMKIT_CUDA_FORMULAS_CUH

#include "cuda/activation.cuh"
#include "cuda/terms.cuh"

namespace normkit {

/* ---- In f64 --------------------------------------------------------------------------------- */

DEVICE double xhat_of(double x, const Terms &t) {
    return (fma(x, t.scale, -t.mean_hi) - t.mean_lo) * t.rstd;
}

DEVICE double affine(double x, double gamma, double beta, const Terms &t) {
    return fma(xhat_of(x, t), gamma, beta);
}

DEVICE double dx_of(double x, double gamma, double dz, bool frozen, const Terms &t) {
    double centered = frozen ? gamma * dz : fma(-xhat_of(x, t), t.slope, fma(gamma, dz, -t.mean_g));
    return centered * t.gain * t.gain_scale;
}

/* ---- In f32 --------------------------------------------------------------------------------- */

/* a * b, or NaN if it is not 0 and lies below `least`, where further products could underflow. */
DEVICE float product_above(float least, float a, float b) {
    float product = a * b;
    return fabsf(product) < least && a != 0 && b != 0 ? NAN : product;
}

DEVICE float quick_xhat(float x, const QuickTerms &q) {
    return product_above(0x1p-40F, (x - q.mean_hi) - q.mean_lo, q.rstd);
}

DEVICE float quick_g(float gamma, float dz) { return product_above(0x1p-80F, gamma, dz); }

OUT_OF_LINE float careful_affine(float x, float gamma, float beta, const Terms *t) {
    return static_cast<float>(affine(x, gamma, beta, *t));
}

OUT_OF_LINE float careful_dx(float x, float gamma, float dz, bool frozen, const Terms *t) {
    return static_cast<float>(dx_of(x, gamma, dz, frozen, *t));
}

/* A group's terms as a thread keeps them: the quick ones in registers, the rest in memory. */
struct GroupTerms {
    QuickTerms quick;
    const Terms *all;
};

DEVICE GroupTerms terms_at(const Terms *terms) { return {terms->quick, terms}; }

DEVICE double affine(double x, double gamma, double beta, const GroupTerms &t) {
    return affine(x, gamma, beta, *t.all);
}

DEVICE float affine(float x, float gamma, float beta, const GroupTerms &t) {
    float z = fmaf(quick_xhat(x, t.quick), gamma, beta);
    return fabsf(z) <= FLT_MAX ? z : careful_affine(x, gamma, beta, t.all);
}

DEVICE double dx_of(double x, double gamma, double dz, bool frozen, const GroupTerms &t) {
    return dx_of(x, gamma, dz, frozen, *t.all);
}

DEVICE float dx_of(float x, float gamma, float dz, bool frozen, const GroupTerms &t) {
    const QuickTerms &q = t.quick;
    float g = quick_g(gamma, dz);
    float dx = (frozen ? g : fmaf(-quick_xhat(x, q), q.slope, g - q.mean_g)) * q.gain;
    return fabsf(dx) <= FLT_MAX ? dx : careful_dx(x, gamma, dz, frozen, t.all);
}

/* ---- Packs ---------------------------------------------------------------------------------- */

/* 1 + gamma is rounded once, here, for forward and backward alike. */
template <int LANES> DEVICE Pack<LANES> load_gamma(const Call &call, const Place &place) {
    if (!call.has(GAMMA)) return splat<LANES>(1);
    Pack<LANES> gamma = load<LANES>(call, GAMMA, place);
    return call.op.flags & NORMKIT_GAMMA_PLUS_ONE ? gamma + splat<LANES>(1) : gamma;
}

/* One pack's inputs. Lane i has the terms i % GROUPS. */
template <int LANES, int GROUPS> struct Elements {
    Place place;
    uint32_t live;
    Pack<LANES> x, gamma;
    const GroupTerms (&terms)[GROUPS];

    /* Calls visit(lane, terms) for each live lane. */
    template <class Visit> DEVICE void for_each_live(Visit visit) const {
#pragma unroll
        for (int lane = 0; lane < LANES; lane++)
            if (live >> lane & 1) visit(lane, terms[lane % GROUPS]);
    }

    DEVICE Pack<LANES> pre_activation(const Call &call) const {
        Pack<LANES> z = call.has(BETA) ? load<LANES>(call, BETA, place) : splat<LANES>(0);
        for_each_live([&](int lane, const GroupTerms &t) {
            z[lane] = affine(x[lane], gamma[lane], z[lane], t);
        });
        return call.has(SKIP) ? z + load<LANES>(call, SKIP, place) : z;
    }

    /* dy, taken back through the activation and the mask. */
    DEVICE Pack<LANES> dz(const Call &call, const Activation<RealOf<LANES>> &activation,
                          Pack<LANES> dy) const {
        if (activation.is_present()) dy = activation.gradient(pre_activation(call), dy);
        return only(live, dy);
    }
};

template <class W, int GROUPS>
DEVICE Elements<W::LANES, GROUPS> elements_at(const W &worker, int slot,
                                              const GroupTerms (&terms)[GROUPS]) {
    Place place = worker.place(slot);
    return {place, worker.live(slot), worker.x(slot), load_gamma<W::LANES>(worker.call, place),
            terms};
}

/* The terms of a worker's cells, once their owners have put them in shared memory. */
template <class W> struct CellTerms {
    GroupTerms of_cell[W::CELLS];

    DEVICE CellTerms(const W &worker, const Terms *block_terms) {
        for (int cell = 0; cell < W::CELLS; cell++)
            of_cell[cell] = terms_at(block_terms + worker.first_cell() + cell);
    }
};

} // namespace normkit

#endif
