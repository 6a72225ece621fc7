/* The two directions, each as a pass over a block. */
#ifndef NORMKIT_CPU_PASSES_H
#define NORMKIT_CPU_PASSES_H

#include "cpu/job.h"

void normkit_forward_block(struct block *block);
void normkit_backward_block(struct block *block);

#endif
