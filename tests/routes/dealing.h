/* How two threads share calls whose groups lie between each other. */
#ifndef NORMKIT_TESTS_ROUTES_DEALING_H
#define NORMKIT_TESTS_ROUTES_DEALING_H

/* Runs its own cases. */
void check_dealing(void);

#endif
