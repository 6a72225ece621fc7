/* The harness, for programs that run on every rank of MPI_COMM_WORLD. */
#ifndef NORMKIT_TESTS_MPI_WORLD_H
#define NORMKIT_TESTS_MPI_WORLD_H

#include "fixture.h"
#include "harness.h"

#include <normkit/mpi.h>

static int this_rank, rank_count;

static inline void start_world(int argc, char **argv) {
    int provided;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &this_rank);
    MPI_Comm_size(MPI_COMM_WORLD, &rank_count);
    start_tests(argc, argv);
}

#endif
