/* The pass for dgamma and dbeta where a parameter varies within a group, as in layer norm. Its
 * cells are the parameter's elements, so each lane looks up its own group's terms. */
#include "cuda/kernels.cuh"
#include "cuda/sums.cuh"

namespace normkit {
namespace {

OUT_OF_LINE const Terms *terms_of_lane(const Call &call, const Terms *table, Place place,
                                       int lane) {
    return table + lane_offset(call, GROUP, place, lane < place.width ? lane : 0);
}

template <int GROUPS>
DEVICE void look_up_terms(const Call &call, const Terms *table, const Place &place,
                          GroupTerms (&terms)[GROUPS]) {
    const Operand &numbers = call.operands[GROUP];
    if (GROUPS == 1 || numbers.access == BROADCAST) {
        GroupTerms shared = terms_at(table + numbers.offset_of(place));
        for (GroupTerms &lane : terms) lane = shared;
    } else if constexpr (GROUPS > 1) {
#pragma unroll
        for (int lane = 0; lane < GROUPS; lane++)
            terms[lane] = terms_at(terms_of_lane(call, table, place, lane));
    }
}

template <class W>
__global__ void __launch_bounds__(BLOCK, W::PLAIN ? 2 : 1)
    parameter_kernel(GRID_CONSTANT(Call) padded_call, const Terms *table, Sums *parts) {
    const Call &call = padded_call.value;
    W worker(call, blockIdx.x, true);
    worker.start();
    if (worker.owns_cell())
        read_parameters<typename W::Real>(call, worker.owned_cell(), owned_terms(call));
    __syncthreads();
    Cells<W> cells(worker);
    GroupTerms terms[W::PLAIN ? 1 : W::LANES];
    Sums sums = sum_cells(worker, cells, [&](auto slot) {
        look_up_terms(call, table, worker.place(slot), terms);
        return cells.elements_at(slot, terms);
    });
    if (worker.owns_cell()) parts[worker.owned_part()] = sums;
}

/* Only columns whose packs each lie in one group have plain workers. */
struct ParameterKernels {
    template <class W> static auto of() {
        using General = Worker<W::LANES, false, NORMKIT_ABSENT>;
        return &parameter_kernel<std::conditional_t<W::COLUMNS, W, General>>;
    }
};

} // namespace

cudaError_t launch_parameter_sums(const Call &call, const Terms *terms, Sums *parts,
                                  cudaStream_t stream) {
    Call suited = call;
    suited.plain = call.plain && call.operands[GROUP].access == BROADCAST;
    return launch_pass<ParameterKernels>(suited, stream, terms, parts);
}

} // namespace normkit
