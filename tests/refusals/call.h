/* A call of each verb that is accepted until a check spoils one thing in it. */
#ifndef NORMKIT_TESTS_REFUSALS_CALL_H
#define NORMKIT_TESTS_REFUSALS_CALL_H

#include "harness.h"

enum { FORWARD = 1, BACKWARD = 2, BOTH = FORWARD | BACKWARD, FOLD = 4 };
enum { N = 2, C = 6, L = 5 };

/* Batch norm on x of shape (N, C, L), with gamma and beta. */
extern normkit_op op;
extern normkit_forward_args *const forward;
extern normkit_backward_args *const backward;
extern normkit_fold_args *const fold;
extern normkit_context *const context;
extern char message[NORMKIT_MESSAGE_SIZE];

void reset(void);
/* Each adds a field from a later version. */
void grow_args(size_t newer);
void grow_context(size_t newer);

/* Each gives memory that no other view of the call has. */
void *slot(void);
normkit_view tensor(int64_t n, int64_t c, int64_t l);
normkit_view data(void);
normkit_view vector(int64_t length);
normkit_view moments(int64_t count);
normkit_view sums(int64_t count);

normkit_view retyped(normkit_view view, normkit_dtype dtype);
extern const normkit_view absent;

/* Each runs the verbs as cases, and resets the call. A refusal must write nothing, and have `words`
 * in its message. */
void accepted(int verbs);
void invalid(int verbs, const char *words);
void unsupported(int verbs, const char *words);

void check_operation_refusals(void);
void check_view_refusals(void);
void check_struct_refusals(void);

#endif
