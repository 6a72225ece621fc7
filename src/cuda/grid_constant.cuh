/* Kernel parameters that are read where they lie, with no copy for each thread.
 *
 * nvcc 13 takes a local struct whose first member comes from the first member of a
 * __grid_constant__ parameter for a copy of that parameter, and drops what is written to its other
 * members. So each such parameter starts with a member that nothing can read. */
#ifndef NORMKIT_CUDA_GRID_CONSTANT_CUH
#define NORMKIT_CUDA_GRID_CONSTANT_CUH

#include <cuda_runtime.h>
#include <stdint.h>

#define GRID_CONSTANT(Value) const __grid_constant__ ::normkit::Padded<Value>

namespace normkit {

template <class Value> class Padded {
    uint64_t never_read_ = 0;

  public:
    Value value;

    /* Implicit, so that a launch takes the bare value. */
    Padded(const Value &value_) : value(value_) {}
};

} // namespace normkit

#endif
