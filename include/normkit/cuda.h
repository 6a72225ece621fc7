/* normkit on NVIDIA GPUs: the operations and arguments of normkit.h, on device memory.
 *
 * The kernels have not yet passed on a GPU. They pass the tests on a CPU, both compiled as C++ and
 * as nvcc's sm_90 machine code under an interpreter. `make gpu-check` tests them on your card.
 *
 * Link libnormkit_cuda. Every view and the workspace are memory of the calling thread's current
 * device. A verb queues its work on `stream` and returns. It neither allocates nor synchronizes, so
 * it may be captured in a graph, and the memory must stay valid until the stream has run it.
 *
 * Of the context, the threads and the executor do not apply. Unlike the CPU's verbs, these refuse a
 * call that needs a workspace and has none. These are NORMKIT_UNSUPPORTED: quantized views, other
 * than a y with y_scale in the rows that docs/cuda.md lists; backward from y with a gamma or beta;
 * and tensors of more than 2^40 elements.
 *
 * NORMKIT_DEVICE_ERROR means that a launch failed, as it does with no driver or device. Earlier
 * launches of the call may have been queued, so its outputs are then undefined. A fault in a
 * running kernel, such as a host pointer causes, is reported by a later CUDA call. */
#ifndef NORMKIT_CUDA_H
#define NORMKIT_CUDA_H

#include <normkit/normkit.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The same type as cudaStream_t and CUstream. NULL is the legacy default stream. */
typedef struct CUstream_st *normkit_cuda_stream;

NORMKIT_API normkit_status normkit_cuda_forward(normkit_op op, const normkit_forward_args *args,
                                                normkit_cuda_stream stream,
                                                const normkit_context *context);
NORMKIT_API normkit_status normkit_cuda_backward(normkit_op op, const normkit_backward_args *args,
                                                 normkit_cuda_stream stream,
                                                 const normkit_context *context);

/* Set *bytes to the workspace that the verb needs, which may be 0. It depends on neither the data
 * pointers, which may be NULL, nor the device, of which there need be none. */
NORMKIT_API normkit_status normkit_cuda_forward_workspace(normkit_op op,
                                                          const normkit_forward_args *args,
                                                          size_t *bytes,
                                                          const normkit_context *context);
NORMKIT_API normkit_status normkit_cuda_backward_workspace(normkit_op op,
                                                           const normkit_backward_args *args,
                                                           size_t *bytes,
                                                           const normkit_context *context);

/* normkit_merge_moments and normkit_merge_sums, for records in device memory. They need no
 * workspace. Either library takes the records that the other made. */
NORMKIT_API normkit_status normkit_cuda_merge_moments(normkit_moments *total,
                                                      const normkit_moments *part, int64_t count,
                                                      normkit_cuda_stream stream,
                                                      const normkit_context *context);
NORMKIT_API normkit_status normkit_cuda_merge_sums(normkit_sums *total, const normkit_sums *part,
                                                   int64_t count, normkit_cuda_stream stream,
                                                   const normkit_context *context);

#ifdef __cplusplus
}
#endif

#endif
