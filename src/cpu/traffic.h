/* How a job's data meets the caches: what it fetches early, and what it streams past them. */
#ifndef NORMKIT_CPU_TRAFFIC_H
#define NORMKIT_CPU_TRAFFIC_H

#include "cpu/job.h"

/* Sets the job's flags for that, given the bytes of all its data. None changes a result's bits. */
void normkit_suit_caches(struct job *job, int64_t bytes, int threads);

#endif
