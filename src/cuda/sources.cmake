# The library's sources, which the tests also compile for their CPU harness. Slowest first.
set(normkit_cuda_sources backward.cu forward.cu rows_backward.cu rows_forward.cu parameters.cu folds.cu
  sequence.cu entry.cu route.cpp)
list(TRANSFORM normkit_cuda_sources PREPEND ${CMAKE_CURRENT_LIST_DIR}/)
