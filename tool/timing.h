/* Times a call, and the copy of the same bytes that is the floor under it. */
#ifndef NORMKIT_TOOL_TIMING_H
#define NORMKIT_TOOL_TIMING_H

#include <stddef.h>

/* Seconds on a monotonic clock. */
double timing_now(void);

/* Sorts the values, and returns the middle one, or the later of two. */
double timing_median(double *values, size_t count);

/* The seconds that work(argument) takes, with warm caches: the median over batches of calls, after
 * a warm-up. It runs for about `seconds`, and for at least three batches. */
double timing_measure(void (*work)(void *argument), void *argument, double seconds);

/* The seconds that it takes to read `reads` buffers (1, or 2 for backward) of `bytes` each and
 * write one. This is the fastest of memcpy, plain stores and, on x86 with AVX2 or AVX-512,
 * streaming stores and prefetching, on `threads` threads or on one. It runs for about `seconds`,
 * and gives NaN if memory is short. */
double timing_floor(size_t bytes, int reads, int threads, double seconds);

/* Memory aligned to a cache line with every page touched, or NULL. Release it with free. */
void *timing_allocate(size_t bytes);

#endif
