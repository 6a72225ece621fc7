/* Does the work of one call in several, on parts that cut through every group. */
#ifndef NORMKIT_TESTS_APART_H
#define NORMKIT_TESTS_APART_H

#include "backend.h"

enum { PARTS = 3 };

/* Part i runs from edges[i] up to edges[i + 1], and may be empty. Groups span the axis. */
typedef struct partition {
    int axis;
    int64_t edges[PARTS + 1];
} partition;

/* The arguments for one part: data is sliced, and so are the parameters and mask that vary along
 * the axis. Statistics are left as they are. */
normkit_forward_args forward_part(normkit_op op, const normkit_forward_args *whole, int axis,
                                  int64_t begin, int64_t end);
normkit_backward_args backward_part(normkit_op op, const normkit_backward_args *whole, int axis,
                                    int64_t begin, int64_t end);

/* Statistics are measured; backward takes them as saved moments. */
normkit_status forward_apart(const backend *b, normkit_op op, const normkit_forward_args *whole,
                             const normkit_context *context, const partition *cut);
normkit_status backward_apart(const backend *b, normkit_op op, const normkit_backward_args *whole,
                              const normkit_context *context, const partition *cut);

#endif
