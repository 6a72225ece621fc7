/* Stands in for as much of CUDA as the library and its tests use, so that their unchanged sources
 * compile as C++ and run on the CPU. Device memory is the heap, and a launch runs at once. */
#ifndef NORMKIT_TESTS_CUDA_RUNTIME_H
#define NORMKIT_TESTS_CUDA_RUNTIME_H

#include "grid.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* NOLINTBEGIN(bugprone-reserved-identifier): these are CUDA's names. */
#define __device__
#define __global__
#define __shared__
#define __grid_constant__
#define __launch_bounds__(...)
#define __forceinline__ inline
#define __syncthreads() grid::barrier(__FILE__, __LINE__)

inline uint32_t __shfl_xor_sync(uint32_t lanes, uint32_t value, int distance) {
    if (lanes != UINT32_MAX) grid::fault("only whole warps may shuffle");
    return grid::shuffle_xor(value, distance);
}
inline bool __any_sync(uint32_t lanes, bool holds) {
    if (lanes != UINT32_MAX) grid::fault("only whole warps may vote");
    return grid::vote(holds);
}
inline uint32_t __reduce_max_sync(uint32_t lanes, uint32_t value) {
    for (int distance = 1; distance < 32; distance *= 2) {
        uint32_t other = __shfl_xor_sync(lanes, value, distance);
        if (other > value) value = other;
    }
    return value;
}
inline float __saturatef(float value) { return value > 0 ? fminf(value, 1) : 0; }
inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t choices) {
    uint64_t bytes = uint64_t{high} << 32 | low;
    uint32_t result = 0;
    for (int i = 0; i < 4; i++) result |= (bytes >> 8 * (choices >> 4 * i & 7) & 0xff) << 8 * i;
    return result;
}
[[noreturn]] inline void __trap() { grid::fault("a kernel trapped"); }
/* NOLINTEND(bugprone-reserved-identifier) */

using cudaStream_t = struct CUstream_st *;

enum cudaError_t { cudaSuccess, cudaErrorInvalidValue };
inline const char *cudaGetErrorName(cudaError_t /*error*/) { return "cudaErrorInvalidValue"; }
inline const char *cudaGetErrorString(cudaError_t /*error*/) { return "invalid argument"; }

inline cudaError_t cudaMalloc(void **memory, size_t size) {
    return posix_memalign(memory, 256, size) ? cudaErrorInvalidValue : cudaSuccess;
}
inline cudaError_t cudaFree(void *memory) {
    free(memory);
    return cudaSuccess;
}
enum cudaMemcpyKind { cudaMemcpyDefault };
inline cudaError_t cudaMemcpy(void *to, const void *from, size_t size, cudaMemcpyKind /*kind*/) {
    memcpy(to, from, size);
    return cudaSuccess;
}
inline cudaError_t cudaMemset(void *memory, int byte, size_t size) {
    memset(memory, byte, size);
    return cudaSuccess;
}
inline cudaError_t cudaDeviceSynchronize() { return cudaSuccess; }

enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };
template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel *kernel, cudaFuncAttribute /*attribute*/, int bytes) {
    return grid::allow_shared_bytes(reinterpret_cast<const void *>(kernel), bytes)
               ? cudaSuccess
               : cudaErrorInvalidValue;
}

struct cudaLaunchConfig_t {
    dim3 gridDim, blockDim;
    size_t dynamicSmemBytes;
    cudaStream_t stream;
};

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t *config, void (*kernel)(Parameters...),
                               const Arguments &...arguments) {
    auto body = [&] { kernel(arguments...); };
    grid::Launch launch{
        reinterpret_cast<const void *>(kernel),
        config->gridDim.x,
        config->blockDim.x,
        config->dynamicSmemBytes,
        [](const void *closure) { (*static_cast<const decltype(body) *>(closure))(); },
        &body};
    return grid::run(launch) ? cudaSuccess : cudaErrorInvalidValue;
}

#endif
