# The normkit command, and two small libraries that it shares with the tests, demo and benchmark.
add_library(normkit_npy STATIC npy_array.c npy_file.c npy_header.c)
target_include_directories(normkit_npy PUBLIC . ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(normkit_npy PUBLIC m)

add_library(normkit_timing STATIC timing.c timing_floor.c)
target_include_directories(normkit_timing PUBLIC .)
target_compile_definitions(normkit_timing PRIVATE _XOPEN_SOURCE=700)
target_link_libraries(normkit_timing PUBLIC m)
set_target_properties(normkit_timing PROPERTIES POSITION_INDEPENDENT_CODE ON)
if(NORMKIT_OPENMP)
  find_package(OpenMP QUIET COMPONENTS C)
  if(OpenMP_C_FOUND)
    target_link_libraries(normkit_timing PRIVATE OpenMP::OpenMP_C)
  endif()
endif()

# Linked statically, so that it runs wherever it is copied or installed.
add_executable(normkit_tool
  bench.c call.c call_convert.c call_tensors.c fail.c files_read.c files_write.c fold.c layer.c
  lrn.c main.c merge.c option_help.c option_table.c options.c run.c)
target_compile_definitions(normkit_tool PRIVATE _XOPEN_SOURCE=700 _DARWIN_C_SOURCE)
target_link_libraries(normkit_tool PRIVATE normkit::static normkit_npy normkit_timing)
set_target_properties(normkit_tool PROPERTIES
  OUTPUT_NAME normkit RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
