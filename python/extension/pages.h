/* How the memory of a new tensor is mapped. */
#ifndef NORMKIT_PYTHON_PAGES_H
#define NORMKIT_PYTHON_PAGES_H

#include "normkit/normkit.h"

/* For a dense tensor that was made for this call, and that the call writes all of. */
void prefer_huge_pages(const normkit_view *output);

#endif
