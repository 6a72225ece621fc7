# Tests of the .npy library, in C, and of the command, in POSIX sh.
if(NOT NORMKIT_TOOL)
  return()
endif()

add_executable(test_npy test_npy.c)
target_link_libraries(test_npy PRIVATE normkit_npy)
add_test(NAME npy COMMAND test_npy WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/numpy)

add_executable(test_array array.c)
target_link_libraries(test_array PRIVATE normkit_npy)

list(JOIN CMAKE_CROSSCOMPILING_EMULATOR " " emulator)
foreach(name layers training types gates parts refusals outputs bench lrn)
  add_test(NAME command_${name}
    COMMAND sh ${CMAKE_CURRENT_SOURCE_DIR}/${name}.sh
      $<TARGET_FILE:normkit_tool> $<TARGET_FILE:test_array> "${emulator}")
  set_tests_properties(command_${name} PROPERTIES TIMEOUT 300)
endforeach()
