/* Backward's quick way from saved moments to statistics, against the steps that serve any. */
#ifndef NORMKIT_TESTS_ROUTES_QUICK_MOMENTS_H
#define NORMKIT_TESTS_ROUTES_QUICK_MOMENTS_H

/* Runs its own cases. */
void check_quick_moments(void);

#endif
