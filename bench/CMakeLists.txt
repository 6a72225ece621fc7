# The benchmark's native half: normkit_bench, and the modules that compare/ loads.
if(NOT TARGET normkit_timing)
  message(FATAL_ERROR "NORMKIT_BENCH needs NORMKIT_TOOL, for its timing loop")
endif()
add_compile_definitions(_XOPEN_SOURCE=700)

add_library(normkit_bench_problem OBJECT native/case.c native/check.c native/problem.c)
set_target_properties(normkit_bench_problem PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_link_libraries(normkit_bench_problem PUBLIC normkit::normkit normkit_timing m)

add_executable(normkit_bench
  native/main.c native/modes.c native/sweep.c native/tasks.c native/times.c native/with_normkit.c)
set_target_properties(normkit_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_compile_definitions(normkit_bench PRIVATE BENCH_DIRECTORY="${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(normkit_bench PRIVATE normkit_bench_problem ${CMAKE_DL_LIBS})

function(normkit_add_contender name)
  add_library(bench_${name} MODULE native/with_${name}.c native/module.c)
  target_link_libraries(bench_${name} PRIVATE ${ARGN} normkit_bench_problem)
endfunction()

normkit_add_contender(normkit)

# oneDNN's own CMake package would ask for a C++ compiler, which its C interface does not need.
find_path(ONEDNN_INCLUDE_DIR oneapi/dnnl/dnnl_version.h)
find_library(ONEDNN_LIBRARY NAMES libdnnl.so.3 libdnnl.3.dylib)
if(ONEDNN_INCLUDE_DIR AND ONEDNN_LIBRARY)
  normkit_add_contender(onednn ${ONEDNN_LIBRARY})
  # Its own directory comes first, so that it runs on the OpenMP runtime that it came with.
  cmake_path(GET ONEDNN_LIBRARY PARENT_PATH onednn_directory)
  set_target_properties(bench_onednn PROPERTIES
    BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "${onednn_directory};$ORIGIN")
  target_include_directories(bench_onednn SYSTEM PRIVATE ${ONEDNN_INCLUDE_DIR})
endif()

if(TARGET normkit_mpi)
  add_executable(normkit_mpi_bench native/across_ranks.c native/with_normkit.c)
  set_target_properties(normkit_mpi_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  target_link_libraries(normkit_mpi_bench PRIVATE normkit_bench_problem normkit::mpi)
endif()
