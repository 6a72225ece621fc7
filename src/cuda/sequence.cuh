/* Queues the launches of a planned and routed call. */
#ifndef NORMKIT_CUDA_SEQUENCE_CUH
#define NORMKIT_CUDA_SEQUENCE_CUH

#include "cuda/route.h"

#include <cuda_runtime.h>

namespace normkit {

/* Stops at the first launch that fails. `workspace` has the route's size, and any alignment. */
cudaError_t queue_call(const plan &call, const Route &route, void *workspace, cudaStream_t stream);

} // namespace normkit

#endif
