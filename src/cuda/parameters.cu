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

template <int LANES>
DEVICE void look_up_terms(const Call &call, const Terms *table, const Place &place,
                          GroupTerms (&terms)[LANES]) {
    const Operand &numbers = call.operands[GROUP];
    if (numbers.access == BROADCAST) {
        GroupTerms shared = terms_at(table + regular_offset(numbers, place));
        for (GroupTerms &lane : terms) lane = shared;
        return;
    }
#pragma unroll
    for (int lane = 0; lane < LANES; lane++)
        terms[lane] = terms_at(terms_of_lane(call, table, place, lane));
}

template <int LANES, bool COLUMNS>
__global__ void __launch_bounds__(BLOCK, 1)
    parameter_kernel(const __grid_constant__ Call call, const Terms *table, Sums *parts) {
    Worker<LANES, COLUMNS> worker(call);
    GroupTerms terms[LANES];
    Sums sums = sum_cells(worker, false, [&](int slot) {
        look_up_terms(call, table, worker.place(slot), terms);
        return elements_at(worker, slot, terms);
    });
    if (worker.owns_cell()) parts[worker.owned_part()] = sums;
}

} // namespace

cudaError_t launch_parameter_sums(const Call &call, const Terms *terms, Sums *parts,
                                  cudaStream_t stream) {
    auto choose = [](auto lanes, auto columns) { return &parameter_kernel<lanes(), columns()>; };
    return launch_pass(choose, call, stream, terms, parts);
}

} // namespace normkit
