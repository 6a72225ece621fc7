/* normkit_mpi_bench: forward plus backward of batch norm on one thread a rank, with statistics
 * across ranks and without. All ranks work at once in both, so they share memory alike. */
#include "with_normkit.h"

#include <math.h>
#include <normkit/mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { ROUNDS = 15, STEPS_IN_ROUND = 8 };

static normkit_status step(const bench_call *call, bool synchronized) {
    const normkit_context *context = &call->context;
    normkit_status status =
        synchronized ? normkit_mpi_forward(call->op, &call->forward, MPI_COMM_WORLD, context)
                     : normkit_forward(call->op, &call->forward, context);
    if (status != NORMKIT_OK) return status;
    return synchronized ? normkit_mpi_backward(call->op, &call->backward, MPI_COMM_WORLD, context)
                        : normkit_backward(call->op, &call->backward, context);
}

static void require(bool holds, const char *otherwise) {
    if (holds) return;
    fprintf(stderr, "normkit_mpi_bench: %s\n", otherwise);
    MPI_Abort(MPI_COMM_WORLD, 1);
    exit(EXIT_FAILURE);
}

/* The slowest rank's seconds for a step. */
static double time_round(const bench_call *call, bool synchronized) {
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (int i = 0; i < STEPS_IN_ROUND; i++) step(call, synchronized);
    MPI_Barrier(MPI_COMM_WORLD);
    return (MPI_Wtime() - start) / STEPS_IN_ROUND;
}

static void compare(const char *shape, const char *layout, int rank) {
    char row[256];
    snprintf(row, sizeof row, "normkit_mpi_bench batch backward %s %s 0 f32 none", shape, layout);
    bench_problem *problem = bench_open_row(row);
    bench_call *call = problem ? contender_prepare(problem, 1) : NULL;
    require(call, "the case did not run");
    /* Ranks hold equal shards, so the whole batch has the statistics of each. */
    bench_clear_outputs(problem);
    require(step(call, true) == NORMKIT_OK && bench_outputs_are_right(problem), "wrong output");

    double local = INFINITY, synchronized = INFINITY;
    for (int round = 0; round < ROUNDS; round++) {
        local = fmin(local, time_round(call, false));
        synchronized = fmin(synchronized, time_round(call, true));
    }
    if (rank == 0)
        printf("%s %s: unsynchronized %.0f us, synchronized %.0f us, ratio %.2f\n", shape, layout,
               1e6 * local, 1e6 * synchronized, synchronized / local);
    contender_release(call);
    bench_close_problem(problem);
}

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    require(argc <= 2, "the one argument is each rank's shape, by default 32x64x56x56");
    if (rank == 0) printf("normkit %s, %d ranks\n", contender_version(), ranks);
    const char *shape = argc == 2 ? argv[1] : "32x64x56x56";
    compare(shape, "nchw", rank);
    compare(shape, "nhwc", rank);
    MPI_Finalize();
    return 0;
}
