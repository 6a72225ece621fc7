/* One training step of batch norm, on a batch that is spread unevenly over MPI ranks.
 *
 *     mpicc sync_batch_norm.c -lnormkit_mpi -lnormkit && mpirun -n 4 ./a.out */
#include <normkit/mpi.h>
#include <stdio.h>

enum { CHANNELS = 2, MOST_SAMPLES = 8 };

static char message[NORMKIT_MESSAGE_SIZE];

static normkit_view per_channel(float *values) {
    return normkit_vector(values, NORMKIT_F32, CHANNELS);
}

static normkit_status train(int rank) {
    /* Rank r has r samples, up to a limit, so rank 0 has none. */
    int samples = rank < MOST_SAMPLES ? rank : MOST_SAMPLES, before = rank * (rank - 1) / 2;
    float x[MOST_SAMPLES][CHANNELS], y[MOST_SAMPLES][CHANNELS], gradient[MOST_SAMPLES][CHANNELS];
    for (int i = 0; i < samples; i++) {
        x[i][0] = (float)(before + i);
        x[i][1] = 10 * x[i][0];
        gradient[i][0] = gradient[i][1] = 1;
    }
    float gamma[CHANNELS] = {1, 1}, beta[CHANNELS] = {0, 0}, dgamma[CHANNELS], dbeta[CHANNELS];
    float mean[CHANNELS] = {0}, var[CHANNELS] = {0};
    normkit_moments moments[CHANNELS] = {0};
    normkit_op op = normkit_batch_norm();
    normkit_context context = {
        .size = sizeof context, .message = message, .message_size = sizeof message};

    normkit_forward_args forward = {.size = sizeof forward,
                                    .x = normkit_matrix(x, NORMKIT_F32, samples, CHANNELS),
                                    .y = normkit_matrix(y, NORMKIT_F32, samples, CHANNELS),
                                    .gamma = per_channel(gamma),
                                    .beta = per_channel(beta),
                                    .saved.mean = per_channel(mean),
                                    .saved.var = per_channel(var),
                                    .saved.moments = normkit_moments_view(moments, CHANNELS)};
    normkit_status status = normkit_mpi_forward(op, &forward, MPI_COMM_WORLD, &context);
    if (status != NORMKIT_OK) return status;

    normkit_view dy = normkit_matrix(gradient, NORMKIT_F32, samples, CHANNELS);
    normkit_backward_args backward = {.size = sizeof backward,
                                      .x = forward.x,
                                      .dy = dy,
                                      .dx = dy,
                                      .gamma = forward.gamma,
                                      .dgamma = per_channel(dgamma),
                                      .dbeta = per_channel(dbeta),
                                      .saved.moments = forward.saved.moments};
    status = normkit_mpi_backward(op, &backward, MPI_COMM_WORLD, &context);
    if (status != NORMKIT_OK) return status;

    /* These are this rank's shares. A framework would reduce them with all its other gradients. */
    MPI_Allreduce(MPI_IN_PLACE, dgamma, CHANNELS, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Allreduce(MPI_IN_PLACE, dbeta, CHANNELS, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    for (int c = 0; rank == 0 && c < CHANNELS; c++)
        printf("channel %d: %.0f values, mean %.3f, var %.3f, dbeta %.3f\n", c, moments[c].count,
               mean[c], var[c], dbeta[c]);
    return NORMKIT_OK;
}

int main(int argc, char **argv) {
    int rank, provided;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    normkit_status status = train(rank);
    if (status != NORMKIT_OK) fprintf(stderr, "rank %d: %s\n", rank, message);
    MPI_Finalize();
    return status != NORMKIT_OK;
}
