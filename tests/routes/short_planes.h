/* The loop over near planes of a few steps, against the general ones. */
#ifndef NORMKIT_TESTS_ROUTES_SHORT_PLANES_H
#define NORMKIT_TESTS_ROUTES_SHORT_PLANES_H

/* Runs its own cases. */
void check_short_planes(void);

#endif
