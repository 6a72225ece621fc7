/* Rank 1 dies between two calls. The launcher must end the job, with no result from the second. */
#include <normkit/mpi.h>
#include <signal.h>
#include <stdio.h>

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    float values[] = {1, 2, 3, 4};
    normkit_view x = normkit_matrix(values, NORMKIT_F32, 2, 2);
    normkit_forward_args args = {.size = sizeof args, .x = x, .y = x};
    for (int call = 1; call <= 2; call++) {
        if (rank == 1 && call == 2) raise(SIGKILL);
        normkit_status status =
            normkit_mpi_forward(normkit_batch_norm(), &args, MPI_COMM_WORLD, NULL);
        printf("call %d: %s\n", call, normkit_status_name(status));
        fflush(stdout);
    }
    MPI_Finalize();
    puts("the job went on");
    return 0;
}
