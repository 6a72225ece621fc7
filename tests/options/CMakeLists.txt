# Tests of the build options, which hold for whichever of them this build has.
find_package(Threads REQUIRED)

add_executable(test_format format.c ${PROJECT_SOURCE_DIR}/src/plan/format.c)
add_executable(test_left_out left_out.c)
add_executable(test_stack stack.c)
foreach(name format left_out stack)
  target_include_directories(test_${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(test_${name} PRIVATE normkit_test_cpu_backend Threads::Threads)
  add_test(NAME options.${name} COMMAND test_${name})
  set_tests_properties(options.${name} PROPERTIES
    LABELS options ENVIRONMENT OMP_WAIT_POLICY=passive SKIP_RETURN_CODE 77)
endforeach()

# Plain C has frames of its own.
add_test(NAME options.stack.portable COMMAND test_stack --effort 0.2)
set_tests_properties(options.stack.portable PROPERTIES
  LABELS options ENVIRONMENT NORMKIT_ISA=portable SKIP_RETURN_CODE 77)

# glibc then treats every call of a lazily bound function as the first, which takes more stack.
set_property(TEST options.stack options.stack.portable APPEND PROPERTY ENVIRONMENT LD_BIND_NOT=1)

# From the options themselves, so that one that fails to reach the library fails the test.
foreach(feature OS BACKWARD F16 BF16 QUANTIZED F8 GATE Y_SCALE LRN)
  target_compile_definitions(test_left_out PRIVATE HAS_${feature}=$<BOOL:${NORMKIT_WITH_${feature}}>)
endforeach()
