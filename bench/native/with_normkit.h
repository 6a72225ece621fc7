/* A problem as a call of normkit's public interface. */
#ifndef NORMKIT_BENCH_WITH_NORMKIT_H
#define NORMKIT_BENCH_WITH_NORMKIT_H

#include "contender.h"

/* What contender_prepare returns. */
typedef struct bench_call {
    normkit_op op;
    normkit_forward_args forward;
    normkit_backward_args backward; /* Its size is 0 unless this is the verb to time. */
    normkit_context context;
    normkit_moments moments[];
} bench_call;

#endif
