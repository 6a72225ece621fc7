# One program for each register layer that the target can have, in each working type.
set(layers portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  list(APPEND layers avx2 avx512)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  list(APPEND layers neon)
endif()
set(avx2_flags -mavx2 -mfma -mf16c)
set(avx512_flags -mavx512f -mavx512bw -mavx512dq -mavx512vl)

foreach(layer IN LISTS layers)
  foreach(type f32 f64)
    set(name simd_${layer}_${type})
    add_library(${name}_checks OBJECT contract.c activations.c)
    target_include_directories(${name}_checks PRIVATE
      ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
    target_compile_definitions(${name}_checks PRIVATE
      NORMKIT_SIMD_HEADER="cpu/simd/${layer}.h" NORMKIT_WIDE=$<STREQUAL:${type},f64>)
    target_compile_options(${name}_checks PRIVATE ${${layer}_flags})

    add_executable(${name} main.c)
    target_compile_definitions(${name} PRIVATE LAYER_${layer})
    target_link_libraries(${name} PRIVATE ${name}_checks m)
    add_test(NAME ${name} COMMAND ${name})
    set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 LABELS simd)
  endforeach()
endforeach()
