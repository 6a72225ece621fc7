# The manual's examples in C and for the command. .ci/check-examples says what runs the others.

# A page's C block becomes PAGE.inc, which a test includes where the block's names are declared.
file(GLOB pages ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/docs/*.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${pages})
foreach(page IN LISTS pages)
  file(READ ${page} text)
  if(text MATCHES "```c\n([^`]*)```")
    cmake_path(GET page STEM name)
    file(CONFIGURE OUTPUT ${name}.inc CONTENT "${CMAKE_MATCH_1}" @ONLY)
  endif()
endforeach()
add_library(normkit_manual INTERFACE)
target_include_directories(normkit_manual INTERFACE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(normkit_manual INTERFACE normkit::normkit m)

foreach(name readme prepared lrn)
  add_executable(test_manual_${name} ${name}.c)
  target_link_libraries(test_manual_${name} PRIVATE normkit_manual)
  add_test(NAME manual.${name} COMMAND test_manual_${name})
endforeach()

# Running it would take a GPU.
add_library(normkit_manual_cuda OBJECT cuda.c)
target_link_libraries(normkit_manual_cuda PRIVATE normkit_manual)

if(NORMKIT_TOOL)
  list(JOIN CMAKE_CROSSCOMPILING_EMULATOR " " emulator)
  add_test(NAME manual.command COMMAND sh ${PROJECT_SOURCE_DIR}/tests/tool/manual.sh
    $<TARGET_FILE:normkit_tool> $<TARGET_FILE:test_array> "${emulator}")
endif()
