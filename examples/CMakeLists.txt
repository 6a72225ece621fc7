# Short programs that check their own results, and the demo.
find_package(Threads REQUIRED)

foreach(name instance_norm batch_norm_training transformer_block decoder masked_sequences
             own_threads_and_memory fold_batch_norm tile_by_tile)
  add_executable(example_${name} ${name}.c)
  target_link_libraries(example_${name} PRIVATE normkit::normkit m)
  set_target_properties(example_${name} PROPERTIES OUTPUT_NAME ${name})
  add_test(NAME example_${name} COMMAND example_${name})
endforeach()
target_link_libraries(example_own_threads_and_memory PRIVATE Threads::Threads)

if(NORMKIT_TOOL)
  add_executable(normkit_demo demo/demo.c)
  target_link_libraries(normkit_demo PRIVATE normkit::normkit normkit_npy normkit_timing)
  set_target_properties(normkit_demo PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  add_test(NAME demo COMMAND normkit_demo ${CMAKE_CURRENT_SOURCE_DIR}/demo/data)
endif()
