/* A plain copy with nothing of normkit in it. It shows that the compiler, the driver and the GPU
 * work, and prints the bandwidth that a kernel can hope for. The argument is its size in MiB. */
#include "device_memory.h"

#include <chrono>
#include <numeric>
#include <stdint.h>
#include <vector>

namespace {

constexpr unsigned THREADS = 256;
constexpr int TIMED_COPIES = 20;

__global__ void copy_kernel(uint4 *to, const uint4 *from) {
    size_t vector = size_t{blockIdx.x} * THREADS + threadIdx.x;
    to[vector] = from[vector];
}

double seconds_to_copy(char *to, const char *from, size_t bytes, int copies) {
    cudaLaunchConfig_t config{};
    config.gridDim = dim3(static_cast<unsigned>(bytes / sizeof(uint4) / THREADS));
    config.blockDim = dim3(THREADS);
    auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < copies; i++)
        require(cudaLaunchKernelEx(&config, copy_kernel, reinterpret_cast<uint4 *>(to),
                                   reinterpret_cast<const uint4 *>(from)));
    require(cudaDeviceSynchronize());
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

} // namespace

int main(int argc, char **argv) {
    long mebibytes = argc == 2 ? strtol(argv[1], nullptr, 10) : 0;
    if (mebibytes < 1 || mebibytes > 16384) {
        fprintf(stderr, "usage: %s MIB, from 1 to 16384\n", argv[0]);
        return 2;
    }
    size_t bytes = static_cast<size_t>(mebibytes) << 20;
    DeviceMemory from = device_memory(bytes), to = device_memory(bytes);
    std::vector<uint32_t> sent(bytes / sizeof(uint32_t)), received(sent.size());
    std::iota(sent.begin(), sent.end(), 0);
    copy(from.get(), sent.data(), bytes);

    seconds_to_copy(to.get(), from.get(), bytes, 1); /* The first launch loads the kernel. */
    double seconds = seconds_to_copy(to.get(), from.get(), bytes, TIMED_COPIES);
    copy(received.data(), to.get(), bytes);
    if (received != sent) {
        fputs("the copy differs from its source\n", stderr);
        return EXIT_FAILURE;
    }
    printf("a copy of %ld MiB moves %.4g GB/s, counting reads and writes\n", mebibytes,
           2e-9 * static_cast<double>(bytes) * TIMED_COPIES / seconds);
}
