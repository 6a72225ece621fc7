/* gamma and beta for the rows kernels, in a form that their plain loops take where that pays. */
#ifndef NORMKIT_CPU_ROW_PARAMETERS_H
#define NORMKIT_CPU_ROW_PARAMETERS_H

#include "cpu/job.h"

static inline bool has_stored_parameters(const struct route *route, const struct plan *plan) {
    return plan->present & (plan->backward ? BIT(GAMMA) : CROSSED_ROLES) &
           ~route->of_type[NORMKIT_F32];
}

/* Sets the parameters, backward's parts and the spare room of `rows`. They last until a row in
 * doubt uses the scratch. */
void normkit_find_row_parameters(const struct block *block, struct rows *rows);

#endif
