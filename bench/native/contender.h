/* A native contender. Each with_NAME.c defines these functions, so that a
 * process holds one library and one pool of threads. */
#ifndef NORMKIT_BENCH_CONTENDER_H
#define NORMKIT_BENCH_CONTENDER_H

#include "problem.h"

const char *contender_version(void);

/* Does all that may stand outside the timed region, then makes one call, which fills the problem's
 * outputs. NULL if the contender lacks the case. */
void *contender_prepare(const bench_problem *problem, int threads);
/* The timed call. */
void contender_run(void *prepared);
void contender_release(void *prepared);

#endif
