/* The outputs that several groups feed: parameter gradients and running statistics. Tasks leave f64
 * totals in the workspace, laid out by TOTAL_INDEX, and a last step collects them in a fixed order.
 */
#ifndef NORMKIT_CPU_TOTALS_H
#define NORMKIT_CPU_TOTALS_H

#include "cpu/tiles.h"

int64_t normkit_total_doubles(const struct job *job);

void normkit_note_running(const struct job *job, const struct panel *panel);
void normkit_update_running(const struct job *job);

void normkit_clear_gradient_totals(const struct job *job);
/* The totals of dy and dy * xhat that a segment adds to. FIRST is NULL unless dbeta is wanted. */
struct totals normkit_gradient_totals(const struct job *job, const struct segment *segment);
void normkit_write_parameter_gradients(const struct job *job);

#endif
