# The C test suite. support/harness.h lists the options that every program takes.

add_library(normkit_test_support STATIC
  support/activation.c support/apart.c support/describe.c support/draw.c support/element.c
  support/estimate.c support/executors.c support/fixture.c support/geometry.c support/harness.c
  support/oracle.c support/oracle_check.c support/prepared.c support/random.c support/records.c
  support/run.c support/scenario.c support/tensor.c)
target_include_directories(normkit_test_support PUBLIC support)
target_compile_definitions(normkit_test_support PUBLIC _DEFAULT_SOURCE)
target_link_libraries(normkit_test_support PUBLIC normkit::normkit m)
# Its loops are over a few axes, so vector prologues would only slow them.
target_compile_options(normkit_test_support PRIVATE -fno-tree-vectorize)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL wasm32)
  # Failures print the oracle's values.
  target_link_libraries(normkit_test_support PUBLIC c-printscan-long-double)
endif()

add_library(normkit_test_cpu_backend OBJECT cpu_backend.c)
target_link_libraries(normkit_test_cpu_backend PUBLIC normkit_test_support)

# This level differs from avx512 only in its bf16 kernels, so a sample serves.
set(sampled_sets ${instruction_sets})
list(FILTER sampled_sets INCLUDE REGEX avx512bf16)
list(REMOVE_ITEM instruction_sets avx512bf16)

# Tests run side by side, where spinning threads would only take each other's cores. A heap that
# keeps its pages spares each case from faulting them in again.
set(environment OMP_WAIT_POLICY=passive MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=1000000000)

function(normkit_register name isa)
  add_test(NAME ${name}.${isa} COMMAND test_${name} ${ARGN})
  set_tests_properties(${name}.${isa} PROPERTIES
    ENVIRONMENT "NORMKIT_ISA=${isa};${environment}" SKIP_RETURN_CODE 77 LABELS ${isa})
endfunction()

# Builds NAME.c as test_NAME, and registers it as NAME.ISA for each instruction set that follows.
function(normkit_add_test name)
  add_executable(test_${name} ${name}.c)
  target_link_libraries(test_${name} PRIVATE normkit_test_cpu_backend)
  foreach(isa ${ARGN})
    normkit_register(${name} ${isa})
  endforeach()
endfunction()

foreach(name cross_product schedules hard_inputs reproducible contained tails activations
             conversions folding wide_layers long_sums adversarial prepared lone_rows buffered_rows
             eight_bits eight_bit_rows short_rows)
  normkit_add_test(${name} ${instruction_sets})
endforeach()
# WebAssembly has only one rounding mode.
if(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL wasm32)
  normkit_add_test(rounding_modes ${instruction_sets})
endif()
target_sources(test_adversarial PRIVATE adversarial/groups.c adversarial/roundings.c)

if(sampled_sets)
  normkit_register(conversions avx512bf16)
  foreach(name cross_product hard_inputs tails rounding_modes)
    normkit_register(${name} avx512bf16 --effort 0.15)
  endforeach()
  normkit_register(adversarial avx512bf16 --effort 0.4)
  normkit_register(lone_rows avx512bf16)
  normkit_register(buffered_rows avx512bf16 --effort 0.4)
endif()

normkit_add_test(lrn ${instruction_sets})
target_sources(test_lrn PRIVATE lrn/oracle.c)
normkit_add_test(lrn_refusals portable)
if(sampled_sets)
  normkit_register(lrn avx512bf16 --effort 0.3)
endif()

# These run no kernel, or none that the others miss.
foreach(name oracle_itself interface refusals prepared_refusals)
  normkit_add_test(${name} portable)
endforeach()
target_sources(test_refusals PRIVATE
  refusals/call.c refusals/operations.c refusals/structs.c refusals/views.c)

if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  find_package(Threads REQUIRED)
  foreach(name allocation concurrent guest prepared_guest)
    normkit_add_test(${name} portable)
    target_link_libraries(test_${name} PRIVATE Threads::Threads)
    # So that there are threads to race with and to lose in a fork, even on one core.
    set_property(TEST ${name}.portable APPEND PROPERTY ENVIRONMENT OMP_NUM_THREADS=3)
  endforeach()
  target_sources(test_guest PRIVATE guest/threads.c)
  target_sources(test_prepared_guest PRIVATE guest/threads.c)
  target_compile_definitions(test_guest PRIVATE HAS_STACK_PROBES=$<BOOL:${normkit_has_stack_probes}>)
  # Few cores would hide a pool that shrinks.
  set_property(TEST guest.portable APPEND PROPERTY ENVIRONMENT OMP_NUM_THREADS=24 OMP_THREAD_LIMIT=16)

  # The static library comes first, so that the calls that it makes can be wrapped.
  normkit_add_test(streaming ${instruction_sets})
  normkit_add_test(routes ${instruction_sets})
  if(sampled_sets)
    normkit_register(routes avx512bf16 --effort 0.15)
  endif()
  target_sources(test_streaming PRIVATE streaming/watch.c)
  target_sources(test_routes PRIVATE
    routes/checked.c routes/dealing.c routes/doubts.c routes/kept_dz.c routes/overlaps.c
    routes/probe.c routes/quick_moments.c routes/quick_z.c routes/recast.c routes/short_planes.c)
  target_include_directories(test_routes PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_include_directories(test_streaming PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_options(test_routes PRIVATE
    LINKER:--wrap=normkit_kernels,--wrap=normkit_write_chunks,--wrap=normkit_leave_unwritten
    LINKER:--wrap=normkit_suit_caches,--wrap=normkit_most_cached_groups,--wrap=normkit_measure)
  set_property(TARGET test_allocation test_prepared_guest test_routes test_streaming
    PROPERTY LINK_LIBRARIES normkit::static normkit_test_cpu_backend)
  target_link_options(test_prepared_guest PRIVATE LINKER:--wrap=malloc)
  target_link_options(test_streaming PRIVATE LINKER:--wrap=normkit_caches)
  target_link_options(test_allocation PRIVATE
    LINKER:--wrap=malloc,--wrap=calloc,--wrap=aligned_alloc,--wrap=free)

  normkit_add_test(lrn_everyday ${instruction_sets})
  set_property(TARGET test_lrn_everyday PROPERTY LINK_LIBRARIES
    normkit::static normkit_test_cpu_backend)
  target_link_options(test_lrn_everyday PRIVATE LINKER:--wrap=normkit_mend_lrn)

  if(NORMKIT_OPENMP)
    find_package(OpenMP QUIET COMPONENTS C)
    target_link_libraries(test_concurrent PRIVATE $<TARGET_NAME_IF_EXISTS:OpenMP::OpenMP_C>)
  endif()

  # `make test-large` runs it.
  normkit_add_test(large)
  add_subdirectory(fuzz)
endif()

if(TARGET normkit_npy)
  normkit_add_test(vectors ${instruction_sets})
  # cases.json is the one list of settings. With its keys as designators, it is a C initializer.
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS vectors/cases.json)
  file(READ vectors/cases.json cases)
  string(REGEX REPLACE "\"([a-z_]+)\":" ".\\1 =" cases "${cases}")
  string(REPLACE "[" "{" cases "${cases}")
  string(REPLACE "]" "}" cases "${cases}")
  file(CONFIGURE OUTPUT vector_cases.inc CONTENT "${cases}")
  target_include_directories(test_vectors PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
  target_compile_definitions(test_vectors PRIVATE VECTORS="${CMAKE_CURRENT_SOURCE_DIR}/vectors")
  target_link_libraries(test_vectors PRIVATE normkit_npy)
endif()
