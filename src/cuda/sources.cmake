# The library's sources, which the tests also compile for their CPU harness. Slowest first.
set(normkit_cuda_sources backward.cu forward.cu parameters.cu folds.cu sequence.cu entry.cu policy.cpp)
list(TRANSFORM normkit_cuda_sources PREPEND ${CMAKE_CURRENT_LIST_DIR}/)
