/* A prepared call of the plain loops. */
#ifndef NORMKIT_BENCH_LOOP_CALL_H
#define NORMKIT_BENCH_LOOP_CALL_H

#include "../folded.h"

typedef enum loop_kind {
    LOOP_ROWS,   /* Layer and RMS norm of channels that adjoin. */
    LOOP_ACROSS, /* The same, of channels that are planes. */
    LOOP_PLANES, /* The other layers, in NCHW. */
    LOOP_COLUMNS /* The other layers, in NHWC. */
} loop_kind;

typedef struct loop_sums {
    double first, second; /* Of x and x^2 in forward; of dy and dy x in backward. */
} loop_sums;

/* A thread's own memory. Each array has an element for each channel. */
typedef struct loop_scratch {
    loop_sums *sums;
    void *first, *second; /* Recent terms of the sums. */
    void *a, *b, *c;      /* y = a x + b, and dx = a dy + b x + c. */
    void *dgamma, *dbeta;
    double pixels; /* How many went into the sums. */
} loop_scratch;

typedef struct loop_call loop_call;
/* Does one of the call's `threads` parts. */
typedef void loop_part(const loop_call *call, int thread);

struct loop_call {
    const bench_problem *problem;
    bench_folded parameters;
    loop_part *part;
    loop_kind kind;
    bool backward;
    int threads;
    int64_t samples, channels, positions;
    void *x, *dy;          /* The problem's, or copies of them in the output's layout. */
    void *mean, *rstd;     /* Of each group, saved for backward. */
    loop_scratch *scratch; /* One for each thread. */
};

loop_part loop_part_f32, loop_part_f64, loop_part_f16, loop_part_bf16, loop_part_s8, loop_part_u8;

#endif
