/* How a job's data meets the caches: what it fetches early, and what it streams past them. */
#ifndef NORMKIT_CPU_TRAFFIC_H
#define NORMKIT_CPU_TRAFFIC_H

#include "cpu/job.h"

/* Sets the job's flags for that, given the bytes of all its data. None changes a result's bits. */
void normkit_suit_caches(struct job *job, int64_t bytes, int threads);

/* The most groups that a block should have, given those flags. */
int64_t normkit_most_cached_groups(const struct job *job);

/* Chooses how forward goes through rows of at least this length. No choice changes a bit. */
enum { LEAST_CROWDED_ROW = 2048 };
void normkit_suit_first_cache(struct rows *rows, const struct job *job);

/* Tells a tile where the pass will soon be, or if that finds its inputs near, the next pass. */
void normkit_look_ahead(struct tile *tile, const struct part *part, bool sums);

/* Whether rows of the output can bypass the cache, which is slow unless they fill its lines. */
enum streaming normkit_streaming(const struct job *job, struct strip out, int64_t rows,
                                 int64_t columns);

#endif
