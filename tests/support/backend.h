/* The implementation under test, as the checks see it. */
#ifndef NORMKIT_TESTS_BACKEND_H
#define NORMKIT_TESTS_BACKEND_H

#include <normkit/normkit.h>

/* Views are in host memory, so a backend for a device copies them there and back. */
typedef struct backend {
    normkit_status (*forward)(normkit_op, const normkit_forward_args *, const normkit_context *);
    normkit_status (*backward)(normkit_op, const normkit_backward_args *, const normkit_context *);
    /* NULL if the backend finds its own workspace. */
    normkit_status (*forward_workspace)(normkit_op, const normkit_forward_args *, size_t *,
                                        const normkit_context *);
    normkit_status (*backward_workspace)(normkit_op, const normkit_backward_args *, size_t *,
                                         const normkit_context *);
} backend;

/* What the programs in tests/ run. The support library does not define it, so that a program may
 * be linked with cpu_backend.c or with another. */
extern const backend tested_backend;

#endif
