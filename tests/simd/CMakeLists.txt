# One program for each register layer of this build, in each working type.
add_library(simd_main OBJECT main.c)
foreach(layer IN LISTS instruction_sets)
  string(REPLACE bf16 "" header ${layer})
  set(types f32)
  if(header STREQUAL layer)
    list(APPEND types f64)
  endif()
  foreach(type IN LISTS types)
    set(name simd_${layer}_${type})
    add_executable(${name} contract.c activations.c)
    target_include_directories(${name} PRIVATE
      ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
    target_compile_definitions(${name} PRIVATE
      NORMKIT_SIMD_HEADER="cpu/simd/${header}.h" NORMKIT_WIDE=$<STREQUAL:${type},f64>
      NORMKIT_TUNED=$<NOT:$<STREQUAL:${layer},portable>>)
    # At the level that the kernels are built at.
    target_compile_options(${name} PRIVATE ${${layer}_flags} $<$<CONFIG:Release>:-O2>)
    target_link_libraries(${name} PRIVATE simd_main m)
    add_test(NAME ${name} COMMAND ${name})
    set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 LABELS simd)
  endforeach()
endforeach()
