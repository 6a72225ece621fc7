/* The backward pass: sum over the cells, write dx, or both from one read of x and dy. */
#include "cuda/kernels.cuh"
#include "cuda/sums.cuh"

namespace normkit {
namespace {

template <int LANES>
DEVICE void store_gradient(const Call &call, role which, uint32_t accumulate_bit,
                           const Place &place, Pack<LANES> gradient) {
    if (call.accumulate & accumulate_bit) gradient = gradient + load<LANES>(call, which, place);
    store(call, which, place, gradient);
}

template <class W> DEVICE void write_dx(W &worker, const Terms *block_terms, bool staged) {
    const Call &call = worker.call;
    Activation<typename W::Real> activation(call.op.activation);
    CellTerms<W> terms(worker, block_terms);
    worker.for_each_run([&] {
        if (!staged) worker.stage(WITH_DY);
        worker.for_each_slot([&](int slot) {
            auto in = elements_at(worker, slot, terms.of_cell);
            Pack<W::LANES> dz = in.dz(call, activation, worker.dy(slot));
            if (call.has(DSKIP))
                store_gradient(call, DSKIP, NORMKIT_ACCUMULATE_DSKIP, in.place, dz);
            if (!call.has(OUT)) return;
            Pack<W::LANES> dx = splat<W::LANES>(0);
            in.for_each_live([&](int lane, const GroupTerms &t) {
                dx[lane] = dx_of(in.x[lane], in.gamma[lane], dz[lane], call.frozen, t);
            });
            if (call.has(DSUM)) dx = dx + load<W::LANES>(call, DSUM, in.place);
            store_gradient(call, OUT, NORMKIT_ACCUMULATE_DX, in.place, dx);
        });
    });
}

/* An owner's work once its cell is summed. Returns the sums with gamma. */
OUT_OF_LINE Sums deliver_sums(const Call &call, BackwardPass pass, Site cell, int64_t part,
                              Sums sums) {
    if (pass.parameter_parts) pass.parameter_parts[part] = sums;
    if (call.has(GAMMA) && !call.weighs_elements) {
        double one = call.op.flags & NORMKIT_GAMMA_PLUS_ONE ? 1 : 0;
        sums = sums.times(one + load_scalar(call, GAMMA, cell));
    }
    if (pass.group_parts) pass.group_parts[part] = sums;
    if (pass.sums_whole && call.has(PARTIAL_SUMS))
        record_at<normkit_sums>(call, PARTIAL_SUMS, cell) = sums.stored();
    return sums;
}

/* Completes an owner's terms, from the widest sums that there are. */
OUT_OF_LINE void adopt_sums(const Call &call, const Sums *group_sums, Site cell, Sums sums,
                            Terms *terms) {
    if (group_sums) sums = group_sums[offset_of(call, GROUP, cell)];
    normkit_sums totals =
        call.has(TOTAL_SUMS) ? record_at<normkit_sums>(call, TOTAL_SUMS, cell) : sums.stored();
    complete_terms(call, read_statistics(call, cell), totals, static_cast<double>(sums.count),
                   terms);
}

template <int LANES, bool COLUMNS>
__global__ void __launch_bounds__(BLOCK, 1)
    backward_kernel(const __grid_constant__ Call call, BackwardPass pass) {
    using W = Worker<LANES, COLUMNS>;
    W worker(call);
    auto *block_terms = shared_at<Terms>(call.tiling.shared.terms);
    Terms *owned_terms = block_terms + thread_in_block();
    bool owner = worker.owns_cell();
    if (owner) start_terms(call, read_statistics(call, worker.owned_cell()), owned_terms);

    Sums sums{};
    if (pass.sums) {
        __syncthreads();
        CellTerms<W> terms(worker, block_terms);
        sums = sum_cells(worker, call.weighs_elements,
                         [&](int slot) { return elements_at(worker, slot, terms.of_cell); });
        if (owner) sums = deliver_sums(call, pass, worker.owned_cell(), worker.owned_part(), sums);
    }
    if (!pass.writes) return;
    if (owner && !call.frozen)
        adopt_sums(call, pass.group_sums, worker.owned_cell(), sums, owned_terms);
    __syncthreads();
    write_dx(worker, block_terms, pass.sums && worker.holds_its_split());
}

} // namespace

cudaError_t launch_backward(const Call &call, BackwardPass pass, cudaStream_t stream) {
    auto choose = [](auto lanes, auto columns) { return &backward_kernel<lanes(), columns()>; };
    return launch_pass(choose, call, stream, pass);
}

} // namespace normkit
