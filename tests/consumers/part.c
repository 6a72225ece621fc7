/* A program that uses only libnormkit_mpi or libnormkit_cuda, which must find libnormkit itself. */
#if WITH_mpi
#include <normkit/mpi.h>
#define QUERY normkit_mpi_forward_workspace
#else
#include <normkit/cuda.h>
#define QUERY normkit_cuda_forward_workspace
#endif

int main(void) {
    size_t bytes;
    return QUERY((normkit_op){0}, NULL, &bytes, NULL) != NORMKIT_INVALID;
}
