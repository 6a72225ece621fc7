/* The forward pass: measure the cells, write y, or both from one read of x. */
#include "cuda/formulas.cuh"
#include "cuda/kernels.cuh"
#include "cuda/tally.cuh"

namespace normkit {
namespace {

/* Returns each owner its cell's tally. */
template <class W> DEVICE Tally<typename W::Real> measure_cells(W &worker, uint32_t staging) {
    Tally<typename W::Real> tallies[W::CELLS] = {};
    worker.for_each_run([&] {
        worker.stage(staging);
        measure_run(worker, tallies);
    });
    return worker.merge_for_owner(tallies);
}

template <class W> DEVICE void write_y(W &worker, const Terms *block_terms, bool staged) {
    const Call &call = worker.call;
    Activation<typename W::Real> activation(call.op.activation);
    CellTerms<W> terms(worker, block_terms);
    worker.for_each_run([&] {
        if (!staged) worker.stage(STORING_SUM);
        if (!call.has(OUT)) return;
        worker.for_each_slot([&](int slot) {
            auto in = elements_at(worker, slot, terms.of_cell);
            store(call, OUT, in.place, only(in.live, activation.of(in.pre_activation(call))));
        });
    });
}

template <int LANES, bool COLUMNS>
__global__ void __launch_bounds__(BLOCK, 1)
    forward_kernel(const __grid_constant__ Call call, ForwardPass pass) {
    Worker<LANES, COLUMNS> worker(call);
    auto *block_terms = shared_at<Terms>(call.tiling.shared.terms);
    Terms *owned_terms = block_terms + thread_in_block();
    /* `sum` may overwrite x, so it is stored only by the last staging. */
    bool stages_once = pass.measures && pass.writes && worker.holds_its_split();

    if (pass.measures) {
        auto tally = measure_cells(worker, stages_once ? STORING_SUM : X_ALONE);
        if (worker.owns_cell()) {
            normkit_moments moments = moments_of(tally);
            if (pass.parts)
                pass.parts[worker.owned_part()] = moments;
            else
                save_statistics(call, worker.owned_cell(), moments);
            if (pass.writes) start_terms(call, statistics_of(call, moments), owned_terms);
        }
    } else if (worker.owns_cell()) {
        start_terms(call, read_statistics(call, worker.owned_cell()), owned_terms);
    }
    if (!pass.writes) return;
    __syncthreads();
    write_y(worker, block_terms, stages_once);
}

} // namespace

cudaError_t launch_forward(const Call &call, ForwardPass pass, cudaStream_t stream) {
    auto choose = [](auto lanes, auto columns) { return &forward_kernel<lanes(), columns()>; };
    return launch_pass(choose, call, stream, pass);
}

} // namespace normkit
