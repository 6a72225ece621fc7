/* The forward pass: measure the cells, write y, or both from one read of x. */
#include "cuda/kernels.cuh"
#include "cuda/lines.cuh"
#include "cuda/measure.cuh"

namespace normkit {
namespace {

/* With any steps. y and `sum` may overwrite the inputs, so those are read first. */
template <class W> DEVICE void write_run(const W &worker, typename W::Run run) {
    const Call &call = worker.call;
    Cells<W> cells(worker);
    Pack<W::LANES> beta = cells.betas();
    worker.for_each_slot(run, [&](auto slot) {
        auto in = cells.elements_at(slot, cells.terms);
        Pack<W::LANES> y = cells.y(slot, in, beta), sum = in.x;
        if constexpr (W::MAY_GATE) {
            if (call.gates_last)
                y = only(in.live, y * gate_at<W::LANES>(call, worker.place(slot)).value);
            if (call.gates_first && call.has(SUM))
                sum = load_sum<W::LANES>(call, worker.place(slot));
        }
        if (call.has(OUT)) worker.store(OUT, slot, y);
        if (call.has(SUM)) worker.store(SUM, slot, sum);
    });
}

template <class W> DEVICE void write_y(const W &worker, Walk walk) {
    bool is_lean = false;
    if constexpr (W::PLAIN) is_lean = Lines<W>(worker).suit();
    worker.walk(walk, [&](auto run) {
        if constexpr (W::PLAIN) {
            if (is_lean) return Lines<W>(worker).write(run);
        }
        write_run(worker, run);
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
