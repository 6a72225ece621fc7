/* A problem as a call of normkit's public interface. */
#ifndef NORMKIT_BENCH_WITH_NORMKIT_H
#define NORMKIT_BENCH_WITH_NORMKIT_H

#include "contender.h"

/* A build of normkit: the one that this program links, or another. */
typedef struct bench_library {
    normkit_status (*forward)(normkit_op, const normkit_forward_args *, const normkit_context *);
    normkit_status (*backward)(normkit_op, const normkit_backward_args *, const normkit_context *);
    const char *(*version)(void), *(*isa)(void);
} bench_library;

extern const bench_library bench_linked_library;

/* What contender_prepare returns. */
typedef struct bench_call {
    const bench_library *library;
    normkit_op op;
    normkit_forward_args forward;
    normkit_backward_args backward; /* Its size is 0 unless this is the verb to time. */
    normkit_context context;
    normkit_moments moments[];
} bench_call;

/* contender_prepare, for any build. */
bench_call *bench_prepare_call(const bench_library *library, const bench_problem *problem,
                               int threads);

#endif
