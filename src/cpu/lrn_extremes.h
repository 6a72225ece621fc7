/* Local response normalization of one element, for any values at all. */
#ifndef NORMKIT_CPU_LRN_EXTREMES_H
#define NORMKIT_CPU_LRN_EXTREMES_H

#include "cpu/lrn_route.h"

/* If the output's element is NaN, works it out again. `data` is each tensor's element at the index
 * 0 along all of the route's inner dims, and `index` is along those. */
void normkit_mend_lrn(const struct lrn_plan *plan, const struct lrn_route *route,
                      char *const data[LRN_TENSORS], const int64_t index[INNER_DIMS]);

#endif
