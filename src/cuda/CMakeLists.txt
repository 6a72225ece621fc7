# libnormkit_cuda. Machine code for sm_80 and sm_90, and PTX for later cards, all come from one
# translation of each source, unless CMAKE_CUDA_ARCHITECTURES names others.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES OFF)
  set(targets "--generate-code=arch=compute_80,code=[sm_80,sm_90,compute_80]")
endif()
enable_language(CXX CUDA)

include(${CMAKE_CURRENT_LIST_DIR}/sources.cmake)
add_library(normkit_cuda_objects OBJECT ${normkit_cuda_sources})
target_link_libraries(normkit_cuda_objects PUBLIC normkit_plan)
target_compile_definitions(normkit_cuda_objects PRIVATE NORMKIT_BUILDING_SHARED)
set_target_properties(normkit_cuda_objects PROPERTIES
  POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden
  CXX_STANDARD 17 CUDA_STANDARD 17)

# Compensated sums need every rounding where the source puts it, so nothing is contracted.
set(nvcc_flags ${targets} --fmad=false -Xptxas=--warn-on-spills,--warn-on-local-memory-usage)
if(NORMKIT_WERROR)
  list(APPEND nvcc_flags --Werror=all-warnings)
endif()
target_compile_options(normkit_cuda_objects PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_flags}>")

# The CUDA runtime is linked statically and stays private, so only a driver is needed at run time.
add_library(normkit_cuda SHARED
  $<TARGET_OBJECTS:normkit_cuda_objects> $<TARGET_OBJECTS:normkit_plan>)
add_library(normkit::cuda ALIAS normkit_cuda)
target_link_libraries(normkit_cuda PUBLIC normkit::normkit)
target_link_options(normkit_cuda PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(normkit_cuda PROPERTIES
  LINKER_LANGUAGE CUDA CUDA_RUNTIME_LIBRARY Static
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
