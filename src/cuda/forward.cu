/* The forward pass: measure the cells, write y, or both from one read of x. */
#include "cuda/kernels.cuh"
#include "cuda/lines.cuh"
#include "cuda/measure.cuh"

namespace normkit {
namespace {

/* `sum` may overwrite x, so it is stored only once x has been read for the last time. */
template <class W> DEVICE void write_y(const W &worker, Walk walk) {
    const Call &call = worker.call;
    bool is_lean = false;
    if constexpr (W::PLAIN) is_lean = Lines<W>(worker).suit();
    worker.walk(walk, [&](auto run) {
        if (call.has(OUT) && is_lean) {
            if constexpr (W::PLAIN) Lines<W>(worker).write(run);
        } else if (call.has(OUT)) {
            Cells<W> cells(worker);
            Pack<W::LANES> beta = cells.betas();
            worker.for_each_slot(run, [&](auto slot) {
                worker.store(OUT, slot, cells.y(slot, cells.elements_at(slot, cells.terms), beta));
            });
        }
        if (call.has(SUM))
            worker.for_each_slot(run,
                                 [&](auto slot) { worker.store(SUM, slot, worker.x(slot.held)); });
    });
}

template <class W>
__global__ void __launch_bounds__(BLOCK, W::RESIDENT_BLOCKS)
    forward_kernel(GRID_CONSTANT(Call) padded_call, ForwardPass pass) {
    const Call &call = padded_call.value;
    W worker(call, blockIdx.x, false);
    bool owner = worker.owns_cell();
    worker.start();
    if (owner && pass.writes)
        read_parameters<typename W::Real>(call, worker.owned_cell(), owned_terms(call));
    if constexpr (W::PLAIN) {
        if (pass.writes) Lines<W>(worker).tabulate();
    }

    Statistics statistics{};
    if (pass.measures) {
        auto record = measure_cells(worker);
        if (owner) {
            normkit_moments moments = moments_of(record);
            if (pass.parts)
                pass.parts[worker.owned_part()] = moments;
            else
                statistics = save_statistics(call, worker.owned_cell(), moments);
        }
    } else if (owner) {
        statistics = read_statistics(call, worker.owned_cell());
    }
    if (!pass.writes) return;
    if (owner) {
        start_terms(call, statistics, owned_terms(call));
        if constexpr (W::PLAIN) Lines<W>::judge(owned_terms(call));
    }
    __syncthreads();
    write_y(worker, pass.measures ? LATER_WALK : FIRST_WALK);
}

struct ForwardKernels {
    template <class W> static auto of() { return &forward_kernel<W>; }
};

} // namespace

cudaError_t launch_forward(const Call &call, ForwardPass pass, cudaStream_t stream) {
    return launch_pass<ForwardKernels>(call, stream, pass);
}

} // namespace normkit
