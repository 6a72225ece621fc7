/* Planes that are summed in the loop that writes the block before, against separate loops. */
#ifndef NORMKIT_TESTS_ROUTES_OVERLAPS_H
#define NORMKIT_TESTS_ROUTES_OVERLAPS_H

/* Runs its own cases. */
void check_overlaps(void);

#endif
