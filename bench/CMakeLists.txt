# The benchmark's native half: normkit_bench, and the modules that compare/ loads.
if(NOT TARGET normkit_timing)
  message(FATAL_ERROR "NORMKIT_BENCH needs NORMKIT_TOOL, for its timing loop")
endif()
add_compile_definitions(_XOPEN_SOURCE=700)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_library(normkit_bench_problem OBJECT native/case.c native/check.c native/problem.c)
set_target_properties(normkit_bench_problem PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_link_libraries(normkit_bench_problem PUBLIC normkit::normkit normkit_timing m)

add_executable(normkit_bench
  native/main.c native/modes.c native/once.c native/sweep.c native/tasks.c native/times.c
  native/with_normkit.c)
string(REGEX MATCH "^[0-9]+" compiler_major "${CMAKE_C_COMPILER_VERSION}")
target_compile_definitions(normkit_bench PRIVATE BENCH_DIRECTORY="${CMAKE_CURRENT_SOURCE_DIR}"
  BENCH_TOOLCHAIN="${CMAKE_C_COMPILER_ID} ${compiler_major} $<CONFIG>")
target_link_libraries(normkit_bench PRIVATE normkit_bench_problem ${CMAKE_DL_LIBS})

# Built only on demand, since the plain loops suit only the CPU that compiles them.
add_custom_target(normkit_contenders)
function(normkit_add_contender name source)
  add_library(bench_${name} MODULE EXCLUDE_FROM_ALL native/${source} native/folded.c native/module.c)
  target_link_libraries(bench_${name} PRIVATE ${ARGN} normkit_bench_problem)
  add_dependencies(normkit_contenders bench_${name})
endfunction()

normkit_add_contender(normkit with_normkit.c)

function(normkit_add_loops name)
  normkit_add_contender(${name} with_loop.c OpenMP::OpenMP_C)
  target_compile_options(bench_${name} PRIVATE ${ARGN})
  foreach(type f32 f64 f16 bf16 s8 u8)
    set(unit bench_${name}_${type})
    add_library(${unit} OBJECT EXCLUDE_FROM_ALL native/loop/loops.c)
    set_target_properties(${unit} PROPERTIES POSITION_INDEPENDENT_CODE ON)
    target_compile_definitions(${unit} PRIVATE LOOP_${type} LOOP_PART=loop_part_${type})
    # Without -ffast-math, neither exp nor fmax is vectorized.
    target_compile_options(${unit} PRIVATE -O3 -ffast-math -ffp-contract=fast ${ARGN})
    target_link_libraries(${unit} PRIVATE normkit::normkit OpenMP::OpenMP_C)
    target_link_libraries(bench_${name} PRIVATE ${unit})
  endforeach()
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(is_x86 TRUE)
  set(native -march=native)
  # Left to themselves, compilers use only half the width of AVX-512 on Intel's CPUs.
  set(full_width -mprefer-vector-width=512)
else()
  set(native -mcpu=native)
endif()

find_package(OpenMP QUIET COMPONENTS C)
if(OpenMP_C_FOUND)
  normkit_add_loops(loop ${native} ${full_width})
  if(is_x86)
    normkit_add_loops(loop_avx2 ${native} -mno-avx512f)
  endif()
endif()

# A prepared run of one row beside the plain loop: as a runtime would compile that, and at its best.
function(normkit_add_decoder_bench name)
  add_executable(${name} EXCLUDE_FROM_ALL native/decoder/main.c)
  target_link_libraries(${name} PRIVATE normkit::normkit normkit_timing m)
  foreach(type f32 bf16)
    add_library(${name}_${type} OBJECT EXCLUDE_FROM_ALL native/decoder/loops.c)
    target_compile_definitions(${name}_${type} PRIVATE LOOP_${type} LOOPS=loops_${type})
    target_compile_options(${name}_${type} PRIVATE -O3 -fopenmp-simd -ffp-contract=fast ${ARGN})
    target_link_libraries(${name}_${type} PRIVATE normkit::normkit)
    target_link_libraries(${name} PRIVATE ${name}_${type})
  endforeach()
endfunction()

normkit_add_decoder_bench(normkit_decoder_bench ${native})
normkit_add_decoder_bench(normkit_decoder_bench_fast_math ${native} ${full_width} -ffast-math)

# oneDNN's own CMake package would ask for a C++ compiler, which its C interface does not need.
find_path(ONEDNN_INCLUDE_DIR oneapi/dnnl/dnnl_version.h)
find_library(ONEDNN_LIBRARY NAMES libdnnl.so.3 libdnnl.3.dylib)
if(ONEDNN_INCLUDE_DIR AND ONEDNN_LIBRARY)
  normkit_add_contender(onednn with_onednn.c ${ONEDNN_LIBRARY})
  add_executable(normkit_lrn_bench EXCLUDE_FROM_ALL native/lrn/main.c native/lrn/onednn.c)
  target_link_libraries(normkit_lrn_bench PRIVATE normkit::normkit normkit_timing m ${ONEDNN_LIBRARY})
  add_dependencies(normkit_contenders normkit_lrn_bench)

  cmake_path(GET ONEDNN_LIBRARY PARENT_PATH onednn_directory)
  foreach(user bench_onednn normkit_lrn_bench)
    target_include_directories(${user} SYSTEM PRIVATE ${ONEDNN_INCLUDE_DIR})
    # Its own directory comes first, so that it runs on the OpenMP runtime that it came with.
    set_target_properties(${user} PROPERTIES
      BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "${onednn_directory};$ORIGIN")
  endforeach()
endif()

if(TARGET normkit_mpi)
  add_executable(normkit_mpi_bench native/across_ranks.c native/with_normkit.c)
  target_link_libraries(normkit_mpi_bench PRIVATE normkit_bench_problem normkit::mpi)
endif()
