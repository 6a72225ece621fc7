# What a compiled caller relies on, and so may never change: layouts, values and symbols.
add_executable(test_abi layout.c older_caller.c)
target_link_libraries(test_abi PRIVATE normkit::normkit m)
add_test(NAME abi.older_caller COMMAND test_abi)
set_tests_properties(abi.older_caller PROPERTIES LABELS abi)

function(normkit_check_symbols library labels)
  add_test(NAME abi.symbols.${library} COMMAND sh ${CMAKE_CURRENT_SOURCE_DIR}/symbols.sh
    ${CMAKE_NM} ${CMAKE_OBJDUMP} $<TARGET_FILE:${library}> ${ARGN})
  set_tests_properties(abi.symbols.${library} PROPERTIES LABELS "${labels}")
endfunction()

# The script reads ELF and PE.
if(APPLE)
  return()
endif()
normkit_check_symbols(normkit_static abi)
if(NORMKIT_SHARED)
  normkit_check_symbols(normkit abi ${CMAKE_CURRENT_SOURCE_DIR}/normkit.symbols)
endif()
foreach(part mpi cuda)
  if(TARGET normkit_${part})
    normkit_check_symbols(normkit_${part} "abi;${part}"
      ${CMAKE_CURRENT_SOURCE_DIR}/normkit_${part}.symbols)
  endif()
endforeach()
