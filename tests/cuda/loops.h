/* Asks the CUDA library's route which loop a call takes, so a test can show what it reaches. */
#ifndef NORMKIT_TESTS_LOOPS_H
#define NORMKIT_TESTS_LOOPS_H

#include <normkit/normkit.h>

/* Each gives a `fused_loop` of scenario.h. */
int forward_loop(normkit_op op, normkit_forward_args args);
int backward_loop(normkit_op op, normkit_backward_args args);

#endif
