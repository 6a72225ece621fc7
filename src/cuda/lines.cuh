/* Forward's lean loop, for a plain worker whose gamma and beta are *folded* into a line for each
 * cell, or for each channel of a group. All is decided before the loop over packs. The bits are
 * those of formulas.cuh, which takes the other calls, and any warp with a line out of range. */
#ifndef NORMKIT_CUDA_LINES_CUH
#define NORMKIT_CUDA_LINES_CUH

#include "cuda/formulas.cuh"

namespace normkit {

template <class W> class Lines {
  public:
    DEVICE explicit Lines(const W &worker) : worker_(worker), call_(worker.call) {}

    /* Notes the parameters of the team's channels. A barrier must follow. */
    DEVICE void tabulate() const {
        if (!by_channel()) return;
        bool adds_one = !call_.has(GAMMA) || call_.op.flags & NORMKIT_GAMMA_PLUS_ONE;
        for_each_channel(call_.tiling.team, [&](int channel) {
            float gamma = call_.has(GAMMA) ? worker_.channel_parameter(GAMMA, channel) : 0;
            float beta = call_.has(BETA) ? worker_.channel_parameter(BETA, channel) : 0;
            channels()[channel] = {adds_one ? gamma + 1 : gamma, beta};
        });
    }

    /* For a cell's owner, once it has the terms. */
    static DEVICE void judge(Terms &terms) {
        terms.has_line = Line::of(terms.quick, terms.narrow).is_sound(terms.narrow.gamma);
    }

    /* Whether `write` takes the warp's packs. The whole warp calls it, once the terms are there. */
    DEVICE bool suit() const {
        if (call_.folding == UNFOLDED) return false;
        bool taken = true;
        for (int cell = 0; cell < W::CELLS; cell++) taken &= terms()[cell].has_line;
        if (by_channel())
            for_each_channel(at_most(WARP, call_.tiling.team), [&](int channel) {
                Parameters<float> p = channels()[channel];
                taken &= Line::of(terms()->quick, p).is_sound(p.gamma) &&
                         fabsf(p.gamma) + fabsf(p.beta) <= 0x1p100F;
            });
        return !any_in_warp(worker_.has_cells() && !taken);
    }

    DEVICE void write(typename W::Run run) const {
        if (call_.has(SUM))
            worker_.for_each_slot(
                run, [&](auto slot) { worker_.store(SUM, slot, worker_.x(slot.held)); });
        if constexpr (!W::COLUMNS) {
            if (by_channel()) {
                QuickTerms quick = terms()->quick;
                const auto *table = shared_at<Parameters<float>>(opaque(channels_start()));
                /* x was measured, so |xhat| is at most 2^20, and z is finite. */
                return write<true, 2>(run, [&](auto slot, int /*cell*/) {
                    return Line::of(quick, table[worker_.channel_of(slot)]);
                });
            }
        }
        Line lines[W::CELLS];
        for (int cell = 0; cell < W::CELLS; cell++)
            lines[cell] = Line::of(terms()[cell].quick, terms()[cell].narrow);
        write<false, 1>(run, [&](auto /*slot*/, int cell) { return lines[cell]; });
    }

  private:
    const W &worker_;
    const Call &call_;

    DEVICE bool by_channel() const { return !W::COLUMNS && call_.folding == BY_CHANNEL; }

    DEVICE const Terms *terms() const {
        return shared_at<Terms>(call_.tiling.shared.terms) + worker_.first_cell();
    }

    /* The team's. They lie where other workers note their live lanes. */
    DEVICE int channels_start() const {
        auto count = static_cast<int>(call_.tiling.extents[SPAN_OUTER]);
        return call_.tiling.shared.lanes +
               worker_.first_cell() * count * int{sizeof(Parameters<float>)};
    }
    DEVICE Parameters<float> *channels() const {
        return shared_at<Parameters<float>>(channels_start());
    }

    /* Shares the team's channels among each `threads` of its members, a power of two. */
    template <class Visit> DEVICE void for_each_channel(int threads, Visit visit) const {
        int count = worker_.has_cells() ? static_cast<int>(call_.tiling.extents[SPAN_OUTER]) : 0;
#pragma unroll 1
        for (int channel = thread_in_block() & (threads - 1); channel < count; channel += threads)
            visit(channel);
    }

    template <bool IS_FINITE, int UNROLLED, class LineOf>
    DEVICE void write(typename W::Run run, LineOf line_of) const {
        Activation<float>(call_).choose<IS_FINITE>([&](auto activation) {
            worker_.template for_each_slot<UNROLLED>(run, [&](auto slot) {
                Pack<W::LANES> y = worker_.x(slot.held);
                Line lines[W::CELLS];
                for (int cell = 0; cell < W::CELLS; cell++) lines[cell] = line_of(slot, cell);
                for (int lane = 0; lane < W::LANES; lane++)
                    y[lane] = activation(lines[lane % W::CELLS].at(y[lane]));
                worker_.store(OUT, slot, y);
            });
        });
    }
};

} // namespace normkit

#endif
