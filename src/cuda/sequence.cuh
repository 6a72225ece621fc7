/* Queues the launches of a planned and scheduled call. */
#ifndef NORMKIT_CUDA_SEQUENCE_CUH
#define NORMKIT_CUDA_SEQUENCE_CUH

#include "cuda/policy.h"

#include <cuda_runtime.h>

namespace normkit {

/* Stops at the first launch that fails. `workspace` has the schedule's size, and any alignment. */
cudaError_t queue_call(const plan &call, const Schedule &schedule, void *workspace,
                       cudaStream_t stream);

} // namespace normkit

#endif
