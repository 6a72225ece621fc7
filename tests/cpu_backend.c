/* The core library as the backend under test. */
#include "backend.h"

const backend tested_backend = {normkit_forward, normkit_backward, normkit_forward_workspace,
                                normkit_backward_workspace};
