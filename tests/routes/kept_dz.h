#ifndef NORMKIT_TESTS_ROUTES_KEPT_DZ_H
#define NORMKIT_TESTS_ROUTES_KEPT_DZ_H

void check_kept_dz(void);

#endif
