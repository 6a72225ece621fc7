/* Compiles the example of docs/cuda.md. */
#include <normkit/cuda.h>

void *my_device_arena(size_t bytes);

normkit_status cuda_example(void *device_pixels, int64_t n, int64_t h, int64_t w, int64_t c,
                            normkit_cuda_stream stream) {
#include "cuda.inc"
    return status;
}
