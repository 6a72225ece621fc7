/* The loops that a runtime's author would write for one row. */
#ifndef NORMKIT_BENCH_DECODER_LOOPS_H
#define NORMKIT_BENCH_DECODER_LOOPS_H

#include <normkit/normkit.h>

enum layer { RMS, ADD_RMS, LAYER, LAYERS };

/* gamma and beta are f32. */
typedef void row_loop(const normkit_forward_pointers *at, int64_t length, float eps);
extern row_loop *const loops_f32[LAYERS], *const loops_bf16[LAYERS];

#endif
