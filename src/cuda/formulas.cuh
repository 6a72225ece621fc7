/* The formulas for one pack, forward and backward.
 *
 * In f32 each is tried quickly, and checked for anything that overflowed or came near the
 * subnormals. Only an element that fails goes through f64. The choice depends on that element and
 * its group alone, so backward finds forward's pre-activation bit for bit. */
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

/* Products below these could underflow in further ones. */
constexpr float LEAST_XHAT = 0x1p-40F, LEAST_G = 0x1p-80F;

template <int LANES> DEVICE Pack<LANES> quick_g(const Pack<LANES> &gamma, const Pack<LANES> &dz) {
    return screened(LEAST_G, gamma * dz,
                    [&](int lane) { return gamma[lane] == 0 || dz[lane] == 0; });
}

/* NaN if any lane is. */
template <int LANES> DEVICE float magnitude(const Pack<LANES> &pack) {
    float sum = fabsf(pack[0]);
    for (int lane = 1; lane < LANES; lane++) sum += fabsf(pack[lane]);
    return sum;
}

/* z = (x - pivot) * slope + offset. */
struct Line {
    float pivot, slope, offset;

    static DEVICE Line of(const QuickTerms &terms, Parameters<float> p) {
        return {terms.mean_hi, terms.rstd * p.gamma, fmaf(terms.shift, p.gamma, p.beta)};
    }
    DEVICE bool is_sound(float gamma) const {
        return (fabsf(slope) >= FLT_MIN || gamma == 0) && fabsf(slope) <= FLT_MAX &&
               fabsf(offset) <= FLT_MAX;
    }
    DEVICE float at(float x) const { return fmaf(x - pivot, slope, offset); }
};

/* By its line, or else in f64. */
OUT_OF_LINE float any_affine(float x, float gamma, float beta, const Terms *terms) {
    Line line = Line::of(terms->quick, {gamma, beta});
    return line.is_sound(gamma) ? line.at(x) : static_cast<float>(affine(x, gamma, beta, *terms));
}

/* A group's terms as a thread keeps them: the quick ones in registers, the rest in memory. */
struct GroupTerms {
    QuickTerms quick;
    const Terms *all;
};

DEVICE GroupTerms terms_at(const Terms *terms) { return {terms->quick, terms}; }

/* ---- Packs ---------------------------------------------------------------------------------- */

/* One pack's inputs. Lane i has the terms i % GROUPS. Lanes that are not live give anything. */
template <int LANES, int GROUPS> struct Elements {
    uint32_t live;
    Pack<LANES> x, gamma;
    const GroupTerms (&terms)[GROUPS];

    DEVICE const QuickTerms &quick(int lane) const { return terms[lane % GROUPS].quick; }
    DEVICE const Terms *all(int lane) const { return terms[lane % GROUPS].all; }

    /* all(lane), for a lane that is not a constant. */
    DEVICE const Terms *picked_terms(int lane) const {
        uint32_t bit = opaque(1U << lane);
        const Terms *picked = nullptr;
#pragma unroll
        for (int i = 0; i < LANES; i++) picked = bit >> i & 1 ? all(i) : picked;
        return picked;
    }

    DEVICE Pack<LANES> quick_xhat() const {
        Pack<LANES> xhat;
        for (int lane = 0; lane < LANES; lane++)
            xhat[lane] = fmaf(x[lane] - quick(lane).mean_hi, quick(lane).rstd, quick(lane).shift);
        return screened(LEAST_XHAT, xhat, [&](int lane) {
            return x[lane] == quick(lane).mean_hi && quick(lane).shift == 0;
        });
    }

    /* Unless it MENDS them, the lanes that f32 fails are NaN. */
    template <bool MENDS> DEVICE Pack<LANES> affine_with(const Pack<LANES> &beta) const {
        Pack<LANES> z;
        if constexpr (LANES == 2) {
            for (int lane = 0; lane < LANES; lane++)
                z[lane] = affine(x[lane], gamma[lane], beta[lane], *all(lane));
            return z;
        } else {
            for (int lane = 0; lane < LANES; lane++) z[lane] = quick(lane).rstd * gamma[lane];
            z = screened(FLT_MIN, z, [&](int lane) { return gamma[lane] == 0; });
            for (int lane = 0; lane < LANES; lane++) {
                Line line = Line::of(quick(lane), {gamma[lane], beta[lane]});
                z[lane] = Line{line.pivot, z[lane], line.offset}.at(x[lane]);
            }
            if (!RARELY(!(magnitude(z) <= FLT_MAX))) return z;
#pragma unroll
            for (int lane = 0; lane < LANES; lane++)
                if (live >> lane & 1 && !(fabsf(z[lane]) <= FLT_MAX))
                    z[lane] = MENDS ? any_affine(x[lane], gamma[lane], beta[lane], all(lane)) : NAN;
            return z;
        }
    }

    /* In f32, a lane that is not finite is yet to be mended. */
    DEVICE Pack<LANES> dx(const Pack<LANES> &dz, bool frozen) const {
        Pack<LANES> dx;
        if constexpr (LANES == 2) {
            for (int lane = 0; lane < LANES; lane++)
                dx[lane] = dx_of(x[lane], gamma[lane], dz[lane], frozen, *all(lane));
            return dx;
        } else {
            dx = quick_g(gamma, dz);
            if (!frozen) {
                Pack<LANES> xhat = quick_xhat();
                for (int lane = 0; lane < LANES; lane++)
                    dx[lane] = fmaf(-xhat[lane], quick(lane).slope, dx[lane] - quick(lane).mean_g);
            }
            for (int lane = 0; lane < LANES; lane++) dx[lane] *= quick(lane).gain;
            return dx;
        }
    }
};

struct LaneInputs {
    float x, gamma, beta, skip, dy;
    const Terms *terms;
};

/* Cells::dz for one lane of f32, in f64. */
OUT_OF_LINE double dz_of(Activation<float> activation, LaneInputs one) {
    if (!activation.is_present()) return one.dy;
    float z = any_affine(one.x, one.gamma, one.beta, one.terms);
    return activation.wide_gradient(z + one.skip, one.dy);
}

/* A worker's cells, once their owners have put the terms in shared memory. */
template <class W> class Cells {
  public:
    using Real = typename W::Real;
    using Slot = typename W::Slot;
    using Values = Pack<W::LANES>;

    GroupTerms terms[W::CELLS];

    DEVICE explicit Cells(const W &worker)
        : worker_(worker), call_(worker.call), activation_(call_),
          first_(shared_at<Terms>(call_.tiling.shared.terms) + worker.first_cell()) {
        load_terms();
    }

    /* `groups` are the cells' own terms, unless the cells cut across groups. */
    template <int GROUPS>
    DEVICE Elements<W::LANES, GROUPS> elements_at(Slot slot, const GroupTerms (&groups)[GROUPS]) {
        if (call_.weighs_elements) gamma_ = gamma_at(slot);
        return {worker_.live(slot.held), worker_.x(slot.held), gamma_, groups};
    }

    /* Forward keeps these in registers, where backward has no room for them. */
    DEVICE Values betas() const {
        Values beta;
        for (int lane = 0; lane < W::LANES; lane++) beta[lane] = parameters(lane).beta;
        return beta;
    }

    template <class In> DEVICE Values y(Slot slot, const In &in, Values &beta) {
        return only(in.live, activation_.of(pre_activation<true>(slot, in, beta)));
    }

    /* dy, taken back through the activation and the mask. In f32, NaN is yet to be mended. */
    template <class In> DEVICE Values dz(Slot slot, const In &in) {
        if (!activation_.is_present()) return only(in.live, worker_.dy(slot.held));
        Values beta = betas(), z = pre_activation<false>(slot, in, beta);
        return only(in.live, activation_.gradient(z, worker_.dy(slot.held)));
    }

    /* Replaces each live lane of f32 that is not finite by careful(its inputs, its dz). */
    template <class Careful>
    DEVICE Values mended_gradient(Slot slot, Values pack, Careful careful) {
        if constexpr (W::LANES != 2) {
            if (!RARELY(!(magnitude(pack) <= FLT_MAX))) return pack;
#pragma unroll 1
            for (int lane = 0; lane < W::LANES; lane++) {
                float value = take_first(pack.lane);
                if (worker_.live(slot.held) >> lane & 1 && !(fabsf(value) <= FLT_MAX)) {
                    LaneInputs one = lane_inputs(slot, lane, first_ + lane % W::CELLS);
                    value = static_cast<float>(careful(one, dz_of(activation_, one)));
                }
                pack[W::LANES - 1] = value;
            }
            /* So that they held no registers meanwhile. */
            load_terms();
        }
        return pack;
    }

    /* All from memory, for a pass that has no registers to spare. */
    DEVICE LaneInputs lane_inputs(Slot slot, int lane, const Terms *group) const {
        uint32_t bit = opaque(1U << lane);
        const Parameters<Real> &own = parameters(lane);
        LaneInputs one{picked(bit, worker_.x(opaque(slot.held))), own.gamma, own.beta, 0, 0, group};
        if (call_.weighs_elements) one.gamma = picked(bit, gamma_at(slot));
        if (loads_beta()) one.beta = picked(bit, worker_.load_parameter(BETA, slot));
        if (call_.has(SKIP)) one.skip = picked(bit, worker_.load(SKIP, slot));
        one.dy = picked(bit, worker_.dy(opaque(slot.held)));
        return one;
    }

  private:
    const W &worker_;
    const Call &call_;
    Activation<Real> activation_;
    Terms *first_;
    Values gamma_;

    DEVICE void load_terms() {
        Terms *first = first_ + opaque(0);
        for (int cell = 0; cell < W::CELLS; cell++)
            terms[cell] = {first[cell].quick, first_ + cell};
        for (int lane = 0; lane < W::LANES; lane++)
            gamma_[lane] = first[lane % W::CELLS].template parameters<Real>().gamma;
    }

    DEVICE Values gamma_at(Slot slot) const {
        Values gamma = worker_.load_parameter(GAMMA, slot);
        return RARELY(call_.op.flags & NORMKIT_GAMMA_PLUS_ONE) ? gamma + splat<W::LANES>(1) : gamma;
    }

    DEVICE bool loads_beta() const { return call_.parameters_vary && call_.has(BETA); }

    DEVICE const Parameters<Real> &parameters(int lane) const {
        return first_[lane % W::CELLS].template parameters<Real>();
    }

    template <bool MENDS, class In>
    DEVICE Values pre_activation(Slot slot, const In &in, Values &beta) {
        if (loads_beta()) beta = worker_.load_parameter(BETA, slot);
        Values z = in.template affine_with<MENDS>(beta);
        if (RARELY(call_.has(SKIP))) z = z + worker_.load(SKIP, slot);
        return z;
    }
};

} // namespace normkit

#endif
