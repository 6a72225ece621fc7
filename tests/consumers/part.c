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
    static normkit_op op;
#if WITH_mpi && defined(__cplusplus) && defined(OPEN_MPI) && OMPI_BUILD_CXX_BINDINGS
    /* MPI's own C++ bindings stay usable. */
    if (MPI::Is_initialized()) return MPI::COMM_WORLD.Get_rank() + 1;
#endif
    return QUERY(op, NULL, &bytes, NULL) != NORMKIT_INVALID;
}
