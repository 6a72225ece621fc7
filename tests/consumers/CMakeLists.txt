# A project that takes normkit by the lines in use.cmake, which come from docs/embedding.md.
cmake_minimum_required(VERSION 3.21)
project(consumer LANGUAGES ${LANGUAGE})
enable_testing()
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

set_source_files_properties(app.c part.c PROPERTIES LANGUAGE ${LANGUAGE})
add_executable(app app.c)
add_executable(app_static app.c)
add_library(plugin MODULE app.c)

# Settings and names of the parent's own, which normkit must neither trip over nor change.
set(CMAKE_REQUIRED_LIBRARIES no_such_library)
set(portable_flags --no-such-flag)
set(objects no_such_file.o)
include(FetchContent)

include(leaks.cmake)
take_snapshot()
include(use.cmake)
compare_with_snapshot()

target_link_libraries(app_static PRIVATE normkit::static)
target_link_libraries(plugin PRIVATE normkit::static)
add_test(NAME app COMMAND app)
add_test(NAME app_static COMMAND app_static)
install(TARGETS app_static)

foreach(part IN LISTS PARTS)
  if(normkit_FOUND)
    find_package(normkit REQUIRED COMPONENTS ${part})
  endif()
  add_executable(${part} part.c)
  target_compile_definitions(${part} PRIVATE WITH_${part})
  target_link_libraries(${part} PRIVATE normkit::${part})
  add_test(NAME ${part} COMMAND ${part})
endforeach()
