/* With NORMKIT_TEST_LAUNCHES set, names each kernel before its launch and waits for its end. So a
 * kernel that hangs or faults is the log's last line, even where no debugger works. The linker's
 * --wrap puts this between the library and the CUDA runtime. */
#include <cuda_runtime.h>
#include <cxxabi.h>
#include <stdio.h>
#include <stdlib.h>

namespace {

void announce([[maybe_unused]] const void *kernel, unsigned blocks) {
    const char *name = "a kernel";
#if CUDART_VERSION >= 12030
    const char *symbol = nullptr;
    if (cudaFuncGetName(&symbol, kernel) == cudaSuccess) name = symbol;
#endif
    char *readable = abi::__cxa_demangle(name, nullptr, nullptr, nullptr);
    printf("  grid of %u: %s ... ", blocks, readable ? readable : name);
    fflush(stdout);
    free(readable);
}

} // namespace

/* NOLINTBEGIN(bugprone-reserved-identifier): these are the linker's names. */
extern "C" decltype(cudaLaunchKernelExC) __real_cudaLaunchKernelExC;

extern "C" cudaError_t __wrap_cudaLaunchKernelExC(const cudaLaunchConfig_t *config,
                                                  const void *kernel, void **arguments) {
    static const bool logs = getenv("NORMKIT_TEST_LAUNCHES");
    if (!logs) return __real_cudaLaunchKernelExC(config, kernel, arguments);
    announce(kernel, config->gridDim.x);
    cudaError_t error = __real_cudaLaunchKernelExC(config, kernel, arguments);
    if (error == cudaSuccess) error = cudaDeviceSynchronize();
    puts(error == cudaSuccess ? "done" : cudaGetErrorString(error));
    return error;
}
/* NOLINTEND(bugprone-reserved-identifier) */
