/* The two directions, each as a pass over a wave of panels. */
#ifndef NORMKIT_CPU_PASSES_H
#define NORMKIT_CPU_PASSES_H

#include "cpu/schedule.h"

void normkit_forward_wave(const struct wave *wave);
void normkit_backward_wave(const struct wave *wave);

#endif
