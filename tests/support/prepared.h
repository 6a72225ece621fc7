/* A verb's call, made through preparation and runs. */
#ifndef NORMKIT_TESTS_PREPARED_H
#define NORMKIT_TESTS_PREPARED_H

#include <normkit/normkit.h>
#include <stdbool.h>

typedef struct prepared_call {
    normkit_prepared prepared;
    /* That of the other direction has a size of 0. */
    normkit_forward_pointers forward;
    normkit_backward_pointers backward;
    int64_t rows;
    bool splits; /* It could be prepared with NORMKIT_PREPARE_IN_PARTS. */
} prepared_call;

/* Only one of the two is given. A refusal fails the current case. */
prepared_call prepare_call(normkit_op op, const normkit_forward_args *forward,
                           const normkit_backward_args *backward);
normkit_status run_call(const prepared_call *call, int32_t part, int32_t parts,
                        const normkit_context *context);

#endif
