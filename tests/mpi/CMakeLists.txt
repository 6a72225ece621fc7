# Tests of libnormkit_mpi, on real processes of this machine.
if(NOT TARGET normkit_mpi)
  return()
endif()
find_package(MPI REQUIRED COMPONENTS C)

# Lets Open MPI start more ranks than there are cores, and as root, as containers often are.
set(environment
  OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
  OMPI_MCA_mpi_yield_when_idle=1 OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
  OMP_WAIT_POLICY=passive)

function(normkit_add_mpi_test name program ranks)
  add_test(NAME mpi.${name}.${ranks} COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} ${ranks}
    ${MPIEXEC_PREFLAGS} $<TARGET_FILE:${program}>)
  # A rank that hangs is a failure, and only a limit can show it.
  set_tests_properties(mpi.${name}.${ranks} PROPERTIES
    ENVIRONMENT "${environment}" LABELS mpi TIMEOUT 300 RESOURCE_LOCK mpi ${ARGN})
endfunction()

foreach(name shards faults death manual)
  add_executable(test_mpi_${name} ${name}.c)
  target_link_libraries(test_mpi_${name} PRIVATE normkit::mpi normkit_test_support normkit_manual)
endforeach()
add_executable(normkit_mpi_example ${PROJECT_SOURCE_DIR}/examples/mpi/sync_batch_norm.c)
set_target_properties(normkit_mpi_example PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(normkit_mpi_example PRIVATE normkit::mpi)

foreach(ranks 1 2 3 4 7)
  normkit_add_mpi_test(shards test_mpi_shards ${ranks})
  normkit_add_mpi_test(faults test_mpi_faults ${ranks})
endforeach()
normkit_add_mpi_test(manual test_mpi_manual 2)
normkit_add_mpi_test(death test_mpi_death 3
  PASS_REGULAR_EXPRESSION "call 1: ok" FAIL_REGULAR_EXPRESSION "call 2: ok|the job went on")
# Rank r has r samples, so four ranks hold 0 to 5 in channel 0 and ten times that in channel 1.
normkit_add_mpi_test(example normkit_mpi_example 4
  PASS_REGULAR_EXPRESSION "channel 1: 6 values, mean 25.000, var 291.667, dbeta 6.000")
