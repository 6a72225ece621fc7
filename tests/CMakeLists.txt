# The C test suite. support/harness.h lists the options that every program takes.
if(NOT TARGET normkit)
  return()
endif()

add_library(normkit_test_support STATIC
  support/activation.c support/apart.c support/draw.c support/element.c support/estimate.c
  support/fixture.c support/geometry.c support/harness.c support/oracle.c support/oracle_check.c
  support/random.c support/run.c support/scenario.c support/tensor.c)
target_include_directories(normkit_test_support PUBLIC support)
target_compile_definitions(normkit_test_support PUBLIC _DEFAULT_SOURCE)
target_link_libraries(normkit_test_support PUBLIC normkit::normkit m)

add_library(normkit_test_cpu_backend OBJECT cpu_backend.c)
target_link_libraries(normkit_test_cpu_backend PUBLIC normkit_test_support)

set(instruction_sets portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  list(APPEND instruction_sets avx2 avx512)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64|ARM64)$")
  list(APPEND instruction_sets neon)
endif()

# Builds NAME.c as test_NAME, and registers it as NAME.ISA for each instruction set that follows.
function(normkit_add_test name)
  add_executable(test_${name} ${name}.c)
  target_link_libraries(test_${name} PRIVATE normkit_test_cpu_backend)
  foreach(isa ${ARGN})
    add_test(NAME ${name}.${isa} COMMAND test_${name})
    # Tests run side by side, where spinning threads would only take each other's cores.
    set_tests_properties(${name}.${isa} PROPERTIES
      ENVIRONMENT "NORMKIT_ISA=${isa};OMP_WAIT_POLICY=passive" SKIP_RETURN_CODE 77 LABELS ${isa})
  endforeach()
endfunction()

foreach(name cross_product)
  normkit_add_test(${name} ${instruction_sets})
endforeach()
