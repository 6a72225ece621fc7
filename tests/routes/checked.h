/* A fixture's route, held to what must be true of every route. */
#ifndef NORMKIT_TESTS_ROUTES_CHECKED_H
#define NORMKIT_TESTS_ROUTES_CHECKED_H

#include "fixture.h"
#include "probe.h"

enum { FORWARD, BACKWARD, DIRECTIONS };

extern const char *const direction_names[DIRECTIONS];

route_facts checked_route(const fixture *f, int direction);

#endif
