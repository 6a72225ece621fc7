/* Updates the running mean and var. */
#ifndef NORMKIT_CPU_RUNNING_H
#define NORMKIT_CPU_RUNNING_H

#include "cpu/job.h"

/* The workspace that holds each group's share, where several groups feed one running statistic. */
int64_t normkit_running_doubles(const struct plan *plan);

/* Updates the running statistics of the block's groups, or leaves their shares in the workspace. */
void normkit_note_running(const struct block *block);
void normkit_update_shared_running(const struct job *job);

#endif
