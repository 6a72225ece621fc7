/* A backend for the harness that uses as few blocks as it may. Each then walks several runs, or
 * takes many rows, which the usual route leaves to tensors too large to test. */
#include "cuda/sequence.cuh"

extern "C" {
#include "backend.h"
}

#include <vector>

namespace {

template <class Args, auto plan_call>
normkit_status in_few_blocks(normkit_op op, const Args *args, const normkit_context *context) {
    plan call;
    if (normkit_status status = plan_call(&call, &op, args, true, context)) return status;
    normkit::Route route = normkit::route_of(call, true);
    std::vector<char> workspace(route.workspace.size, -1);
    cudaError_t error = normkit::queue_call(call, route, workspace.data(), nullptr);
    return error == cudaSuccess ? NORMKIT_OK : NORMKIT_DEVICE_ERROR;
}

} // namespace

const backend tested_backend = {in_few_blocks<normkit_forward_args, normkit_plan_forward>,
                                in_few_blocks<normkit_backward_args, normkit_plan_backward>,
                                nullptr, nullptr};
