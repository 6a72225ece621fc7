/* Checks of stored records that every backend must pass. */
#ifndef NORMKIT_TESTS_RECORDS_H
#define NORMKIT_TESTS_RECORDS_H

#include "backend.h"

/* Moments that were taken about a mean also serve RMS norm. */
void check_moments_serve_rms(const backend *b);

#endif
