/* A kernel that never ends, for the watchdog to find. */
#include "device_memory.h"

__global__ void stuck_kernel(const volatile char *flag) {
    while (*flag) continue;
}

int main() {
    DeviceMemory never_cleared = device_memory(1);
    puts("launching");
    fflush(stdout);
    cudaLaunchConfig_t config{};
    config.gridDim = dim3(1);
    config.blockDim = dim3(32);
    require(cudaLaunchKernelEx(&config, stuck_kernel, never_cleared.get()));
    require(cudaDeviceSynchronize());
}
