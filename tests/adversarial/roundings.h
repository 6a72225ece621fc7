#ifndef NORMKIT_TESTS_ADVERSARIAL_ROUNDINGS_H
#define NORMKIT_TESTS_ADVERSARIAL_ROUNDINGS_H

void check_worst_roundings(void);

#endif
