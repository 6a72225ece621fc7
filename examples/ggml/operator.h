/* normkit's layers as a custom operator of ggml, on ggml's own workers. Tensors are contiguous f32.
 * ggml lists axes innermost first, so x is (width, rows), or (W, H, C, rows) for group norm. */
#ifndef NORMKIT_EXAMPLES_GGML_OPERATOR_H
#define NORMKIT_EXAMPLES_GGML_OPERATOR_H

#include <ggml.h>
#include <normkit/normkit.h>
#include <stdbool.h>

/* One serves every layer of a model that has its shape, and must outlive their graphs. */
typedef struct norm_operator {
    normkit_prepared prepared;
    int rank;
} norm_operator;

/* `shape` is in normkit's order, and starts with the most rows that a graph will have. */
normkit_status prepare_norm(norm_operator *norm, normkit_op op, int rank, const int64_t *shape,
                            bool has_beta);

/* Adds a node for norm(x) * gamma + beta, where beta is NULL unless it was prepared. */
struct ggml_tensor *add_norm(struct ggml_context *graph, const norm_operator *norm,
                             struct ggml_tensor *x, struct ggml_tensor *gamma,
                             struct ggml_tensor *beta);

#endif
