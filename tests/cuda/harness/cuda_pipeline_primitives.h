/* Asynchronous copies into shared memory. They happen as late as CUDA allows: at the wait. */
#ifndef NORMKIT_TESTS_CUDA_PIPELINE_PRIMITIVES_H
#define NORMKIT_TESTS_CUDA_PIPELINE_PRIMITIVES_H

#include "grid.h"

/* NOLINTBEGIN(bugprone-reserved-identifier): these are CUDA's names. */
inline void __pipeline_memcpy_async(void *to, const void *from, size_t size) {
    if (size != sizeof(uint4)) grid::fault("only copies of 16 bytes are modelled");
    grid::copy_later(static_cast<uint4 *>(to), static_cast<const uint4 *>(from));
}
inline void __pipeline_commit() { grid::commit_copies(); }
inline void __pipeline_wait_prior(size_t left_in_flight) {
    for (grid::Copy copy{}; grid::next_due_copy(left_in_flight, &copy);) *copy.to = *copy.from;
}
/* NOLINTEND(bugprone-reserved-identifier) */

#endif
