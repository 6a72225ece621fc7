/* Which shapes are recast as columns, and which stay planes. */
#ifndef NORMKIT_TESTS_ROUTES_RECAST_H
#define NORMKIT_TESTS_ROUTES_RECAST_H

/* Runs its own cases. */
void check_recast_shapes(void);

#endif
