/* A case's tensors. Every contender gets the same values, placed alike, and the same check. */
#ifndef NORMKIT_BENCH_PROBLEM_H
#define NORMKIT_BENCH_PROBLEM_H

#include "case.h"

/* compare/problem.py names these in the same order. */
typedef enum bench_tensor {
    BENCH_X,
    BENCH_DY,
    BENCH_RESIDUAL,
    BENCH_SUM,
    BENCH_OUTPUT, /* y or dx. */
    BENCH_MASK,   /* Of extent 1 along C. */
    BENCH_GAMMA,  /* This and the rest have one element for each channel. */
    BENCH_BETA,
    BENCH_MEAN, /* Given or running, as is var. */
    BENCH_VAR,
    BENCH_DGAMMA,
    BENCH_DBETA,
    BENCH_TENSORS
} bench_tensor;

typedef struct bench_problem {
    bench_case spec;
    double eps;
    int64_t groups;
    int64_t *run_of_channel;
    normkit_view tensor[BENCH_TENSORS]; /* Absent where the case has no such tensor. */
    void *memory[BENCH_TENSORS];
} bench_problem;

/* Fills the inputs, and clears the outputs. NULL if memory runs out. */
bench_problem *bench_open_problem(const bench_case *spec);
/* The same from a table's row; NULL, after saying why, if the row is wrong. */
bench_problem *bench_open_row(const char *row);
void bench_close_problem(bench_problem *problem);

/* Sets them to NaN, or integers to one value, so that one left unwritten fails the check. */
void bench_clear_outputs(const bench_problem *problem);

/* NULL if the case has no such tensor. */
const normkit_view *bench_view(const bench_problem *problem, bench_tensor tensor);
double bench_eps(const bench_problem *problem);

/* Compares every output with a plain f64 loop. It catches a contender that computes something
 * else, and is far too loose to judge accuracy. */
bool bench_outputs_are_right(const bench_problem *problem);

#endif
