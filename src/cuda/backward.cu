/* The backward pass: sum over the cells, write dx, or both from one read of x and dy. */
#include "cuda/kernels.cuh"
#include "cuda/sums.cuh"

namespace normkit {
namespace {

template <class W>
DEVICE void store_gradient(const W &worker, role which, uint32_t accumulate_bit,
                           typename W::Slot slot, Pack<W::LANES> gradient) {
    if (RARELY(worker.call.accumulate & accumulate_bit))
        gradient = gradient + worker.load(which, slot);
    worker.store(which, slot, gradient);
}

/* `gradient` is that of the gate's product with `gated`. The slope is at most 1.1, so in this order
 * nothing overflows before the result does. */
template <class W>
DEVICE void store_dgate(const W &worker, typename W::Slot slot, const Pack<W::LANES> &gated,
                        const Pack<W::LANES> &gradient) {
    Pack<W::LANES> slope = gate_at<W::LANES>(worker.call, worker.place(slot)).slope;
    store_gradient(worker, DGATE, NORMKIT_ACCUMULATE_DGATE, slot,
                   only(worker.live(slot.held), gated * slope * gradient));
}

template <class W> DEVICE void write_dx(const W &worker, Walk walk) {
    const Call &call = worker.call;
    Cells<W> cells(worker);
    worker.walk_slots(walk, [&](auto slot) {
        auto in = cells.elements_at(slot, cells.terms);
        if constexpr (W::MAY_GATE) {
            if (call.gates_last && call.has(DGATE)) {
                Pack<W::LANES> beta = cells.betas();
                store_dgate(worker, slot, cells.y(slot, in, beta), worker.load(DY, slot));
            }
        }
        Pack<W::LANES> dz = cells.dz(slot, in);
        Pack<W::LANES> dx = only(in.live, in.dx(dz, call.frozen));
        if (RARELY(call.has(DSKIP))) {
            auto as_it_is = [](const LaneInputs & /*one*/, double wide_dz) { return wide_dz; };
            store_gradient(worker, DSKIP, NORMKIT_ACCUMULATE_DSKIP, slot,
                           cells.mended_gradient(slot, dz, as_it_is));
        }
        if (!call.has(OUT) && !(W::MAY_GATE && call.gates_first)) return;
        auto careful_dx = [&](const LaneInputs &one, double wide_dz) {
            return dx_of(one.x, one.gamma, wide_dz, call.frozen, *one.terms);
        };
        dx = cells.mended_gradient(slot, dx, careful_dx);
        if constexpr (W::MAY_GATE) {
            if (call.gates_first) {
                Place place = worker.place(slot);
                Pack<W::LANES> dv = dx;
                dx = only(in.live, dv * gate_at<W::LANES>(call, place).value);
                if (call.has(DGATE)) store_dgate(worker, slot, load_sum<W::LANES>(call, place), dv);
                if (!call.has(OUT)) return;
            }
        }
        if (RARELY(call.has(DSUM))) dx = dx + worker.load(DSUM, slot);
        store_gradient(worker, OUT, NORMKIT_ACCUMULATE_DX, slot, dx);
    });
}

/* An owner's work once its cell is summed. Returns the sums with gamma. */
template <class W> DEVICE Sums deliver_sums(const W &worker, const BackwardPass &pass, Sums sums) {
    const Call &call = worker.call;
    if (pass.parameter_parts) pass.parameter_parts[worker.owned_part()] = sums;
    sums = sums.times(owned_terms(call).template parameters<typename W::Real>().gamma);
    if (pass.group_parts) pass.group_parts[worker.owned_part()] = sums;
    if (pass.sums_whole && call.has(PARTIAL_SUMS))
        record_at<normkit_sums>(call, PARTIAL_SUMS, worker.owned_cell()) = sums.stored();
    return sums;
}

/* Completes an owner's terms, from the widest sums that there are. */
DEVICE void adopt_sums(const Call &call, const Sums *group_sums, Cell cell, Sums sums) {
    if (group_sums) sums = group_sums[offset_of(call, GROUP, cell)];
    normkit_sums totals =
        call.has(TOTAL_SUMS) ? record_at<normkit_sums>(call, TOTAL_SUMS, cell) : sums.stored();
    complete_terms(call, totals, static_cast<double>(sums.count), owned_terms(call));
}

template <class W>
__global__ void __launch_bounds__(BLOCK, W::RESIDENT_BLOCKS)
    backward_kernel(GRID_CONSTANT(Call) padded_call, GRID_CONSTANT(BackwardPass) padded_pass) {
    const Call &call = padded_call.value;
    const BackwardPass &pass = padded_pass.value;
    W worker(call, blockIdx.x, true);
    bool owner = worker.owns_cell();
    worker.start();
    if (owner) {
        start_gradient_terms(call, read_statistics(call, worker.owned_cell()), owned_terms(call));
        read_parameters<typename W::Real>(call, worker.owned_cell(), owned_terms(call));
    }

    Sums sums{};
    if (pass.sums) {
        __syncthreads();
        Cells<W> cells(worker);
        sums = sum_cells(worker, cells,
                         [&](auto slot) { return cells.elements_at(slot, cells.terms); });
        if (owner) sums = deliver_sums(worker, pass, sums);
    }
    if (owner && pass.writes && !call.frozen)
        adopt_sums(call, pass.group_sums, worker.owned_cell(), sums);
    __syncthreads();
    if (pass.writes) write_dx(worker, pass.sums ? LATER_WALK : FIRST_WALK);
}

struct BackwardKernels {
    template <class W> static auto of() { return &backward_kernel<W>; }
};

} // namespace

cudaError_t launch_backward(const Call &call, BackwardPass pass, cudaStream_t stream) {
    return launch_pass<BackwardKernels>(call, stream, pass);
}

} // namespace normkit
