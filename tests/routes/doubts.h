/* Real data must not leave the rows kernels in doubt. */
#ifndef NORMKIT_TESTS_ROUTES_DOUBTS_H
#define NORMKIT_TESTS_ROUTES_DOUBTS_H

/* Runs its own cases. */
void check_doubts(void);

#endif
