/* normkit across the ranks of an MPI communicator, in libnormkit_mpi.
 *
 * Each rank holds a *shard* of x: a part of every group, cut along axes that a group spans. Shards
 * may differ in size, layout and type, and may be empty. This is synchronized batch norm:
 *
 *     normkit_view x = normkit_nchw(my_images, NORMKIT_F32, my_count, c, h, w);
 *     normkit_forward_args args = {.size = sizeof args, .x = x, .y = x};
 *     normkit_status status = normkit_mpi_forward(normkit_batch_norm(), &args, comm, NULL);
 *
 * The verbs are collective: all ranks of the intracommunicator call them, in the same order, one
 * at a time. Each makes one exchange, on the calling thread, after which all ranks hold the same
 * statistics, bit for bit. The first call duplicates the communicator, so that its messages cannot
 * meet the caller's; the duplicate is freed with the original.
 *
 * Ranks must run one version of normkit, and agree on the verb, the groups, the method, eps and its
 * mode, check_only, and whether statistics are measured. Those that update running statistics must
 * also agree on momentum and on the two flags for them. Of the groups only the number is compared.
 *
 * If ranks disagree, all get NORMKIT_INVALID. A rank whose arguments are refused gets its own
 * status, and the others NORMKIT_REMOTE_ERROR. Either way no output changes on any rank, and the
 * communicator stays usable. A failure of MPI itself goes to the error handler that the
 * communicator had at the first call, and gives NORMKIT_REMOTE_ERROR if that returns.
 *
 * The calling thread needs 48 KiB of stack more than the core or MPI does. The library must have
 * been built with the MPI that the program uses. */
#ifndef NORMKIT_MPI_H
#define NORMKIT_MPI_H

#include <mpi.h>
#include <normkit/normkit.h>

#ifdef __cplusplus
extern "C" {
#endif

/* As normkit_forward. Saved and running statistics are those of the whole groups. Given
 * statistics are used as they are, and neither merged nor compared. A y_scale is that of this
 * rank's shard. */
NORMKIT_API normkit_status normkit_mpi_forward(normkit_op op, const normkit_forward_args *args,
                                               MPI_Comm comm, const normkit_context *context);

/* As normkit_backward. It needs the saved.moments of normkit_mpi_forward, or given statistics, and
 * takes neither `partial_sums` nor `total_sums`. dgamma and dbeta are this rank's share: where
 * ranks hold copies of one parameter, its gradient is the sum of their shares. */
NORMKIT_API normkit_status normkit_mpi_backward(normkit_op op, const normkit_backward_args *args,
                                                MPI_Comm comm, const normkit_context *context);

/* The workspace that this rank's call needs, which is more than the core's verb would. These are
 * not collective, and call nothing of MPI. */
NORMKIT_API normkit_status normkit_mpi_forward_workspace(normkit_op op,
                                                         const normkit_forward_args *args,
                                                         size_t *bytes,
                                                         const normkit_context *context);
NORMKIT_API normkit_status normkit_mpi_backward_workspace(normkit_op op,
                                                          const normkit_backward_args *args,
                                                          size_t *bytes,
                                                          const normkit_context *context);

#ifdef __cplusplus
}
#endif

#endif
