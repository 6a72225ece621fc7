/* The one exchange of a collective call: it merges the ranks' records, and tells all of any fault.
 */
#ifndef NORMKIT_SRC_MPI_EXCHANGE_H
#define NORMKIT_SRC_MPI_EXCHANGE_H

#include <normkit/mpi.h>
#include <stdbool.h>

/* What a rank brings. If its status is not NORMKIT_OK, the rest is ignored. */
typedef struct normkit_share {
    normkit_status status;
    const normkit_op *op;
    bool backward, check_only;
    bool running; /* Whether it updates running statistics. */
    int64_t groups;
    void *records; /* A normkit_moments or, backward, a normkit_sums for each group. NULL where the
                      statistics are constants. */
} normkit_share;

/* On success the records are the totals over all ranks. A rank that brought a refusal gets it back,
 * with the context's message as it was. */
normkit_status normkit_exchange(const normkit_share *share, MPI_Comm comm,
                                const normkit_context *context);

/* Puts the reason in the context's message, and returns `status`. */
__attribute__((format(printf, 3, 4))) normkit_status
normkit_mpi_refuse(const normkit_context *context, normkit_status status, const char *format, ...);

#endif
