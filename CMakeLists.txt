cmake_minimum_required(VERSION 3.21)

file(STRINGS include/normkit/normkit.h version_lines REGEX "^#define NORMKIT_VERSION_")
string(REGEX MATCHALL "[0-9]+" version_parts "${version_lines}")
list(JOIN version_parts . version)
project(normkit VERSION ${version} DESCRIPTION "Neural-network normalization layers" LANGUAGES C)

option(NORMKIT_OPENMP "Thread through OpenMP where the compiler has it" ON)
option(NORMKIT_WERROR "Treat warnings as errors" OFF)
option(NORMKIT_TOOL "Build the normkit command" ${PROJECT_IS_TOP_LEVEL})
option(NORMKIT_TESTS "Build the tests and examples" ${PROJECT_IS_TOP_LEVEL})
option(NORMKIT_BENCH "Build the benchmark's programs" OFF)
option(NORMKIT_PYTHON "Build the Python extension" OFF)
option(NORMKIT_MPI "Build libnormkit_mpi" OFF)
option(NORMKIT_CUDA "Build libnormkit_cuda" OFF)

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()

# These reach only this directory and those below it, never a parent project.
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
add_compile_options(
  "$<$<COMPILE_LANGUAGE:C>:-Wall;-Wextra;-Wpedantic;-Wshadow;-Wstrict-prototypes;-Wvla>"
  "$<$<COMPILE_LANGUAGE:C>:-ffp-contract=off;-fno-fast-math;-fno-math-errno>"
  "$<$<AND:$<COMPILE_LANGUAGE:C>,$<BOOL:${NORMKIT_WERROR}>>:-Werror>")

if(NORMKIT_TESTS)
  enable_testing()
endif()

function(normkit_add_part option directory)
  if(${option} AND EXISTS ${PROJECT_SOURCE_DIR}/${directory}/CMakeLists.txt)
    add_subdirectory(${directory})
  endif()
endfunction()

normkit_add_part(PROJECT_NAME src)
normkit_add_part(NORMKIT_MPI src/mpi)
normkit_add_part(NORMKIT_CUDA src/cuda)
normkit_add_part(NORMKIT_TOOL tool)
normkit_add_part(NORMKIT_PYTHON python)
normkit_add_part(NORMKIT_BENCH bench)
normkit_add_part(NORMKIT_TESTS tests)
normkit_add_part(NORMKIT_TESTS tests/tool)
normkit_add_part(NORMKIT_TESTS tests/simd)
normkit_add_part(NORMKIT_TESTS tests/mpi)
normkit_add_part(NORMKIT_TESTS tests/cuda)
normkit_add_part(NORMKIT_TESTS tests/embedding)
normkit_add_part(NORMKIT_TESTS examples)
