/* The usual batch norm's quick way to z, against the steps that serve any statistics. */
#ifndef NORMKIT_TESTS_ROUTES_QUICK_Z_H
#define NORMKIT_TESTS_ROUTES_QUICK_Z_H

/* Runs its own cases. */
void check_quick_z(void);

#endif
