/* Device memory for tests, on a GPU or on the harness. */
#ifndef NORMKIT_TESTS_DEVICE_MEMORY_H
#define NORMKIT_TESTS_DEVICE_MEMORY_H

#include <cuda_runtime.h>
#include <memory>
#include <stdio.h>
#include <stdlib.h>

inline void require(cudaError_t error) {
    if (error == cudaSuccess) return;
    fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(error));
    exit(EXIT_FAILURE);
}

using DeviceMemory = std::unique_ptr<char, cudaError_t (*)(void *)>;

/* Exactly `size` bytes, so that a sanitizer sees any overrun, filled with NaN. */
inline DeviceMemory device_memory(size_t size) {
    void *memory = nullptr;
    require(cudaMalloc(&memory, size));
    require(cudaMemset(memory, 0xff, size));
    return {static_cast<char *>(memory), cudaFree};
}

inline void copy(void *to, const void *from, size_t size) {
    require(cudaMemcpy(to, from, size, cudaMemcpyDefault));
}

#endif
