# Sets `instruction_sets` to those that this build has, lowest first, and ISA_flags for each.
# src/cpu/machine.c has the same lists.

# Sets `target` to the first of these macros that the compiler defines. It knows the target even
# where CMAKE_SYSTEM_PROCESSOR names the host.
function(normkit_find_target)
  # Bare metal cannot link without a board's files.
  set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
  foreach(macro IN LISTS ARGN)
    try_compile(normkit_is_target ${PROJECT_BINARY_DIR} ${PROJECT_SOURCE_DIR}/cmake/defines.c
      COMPILE_DEFINITIONS -DIS_DEFINED=__${macro}__)
    set(found ${normkit_is_target})
    unset(normkit_is_target CACHE)
    if(found)
      set(target ${macro} PARENT_SCOPE)
      return()
    endif()
  endforeach()
  set(target other PARENT_SCOPE)
endfunction()
normkit_find_target(x86_64 aarch64 wasm_simd128 wasm)

set(instruction_sets portable)
if(target STREQUAL "x86_64")
  list(APPEND instruction_sets avx2 avx512 avx512bf16)
elseif(target STREQUAL "aarch64")
  list(APPEND instruction_sets neon)
elseif(target STREQUAL "wasm_simd128")
  list(APPEND instruction_sets simd128)
endif()

if(NOT NORMKIT_HIGHEST_ISA STREQUAL "")
  list(FIND instruction_sets "${NORMKIT_HIGHEST_ISA}" highest)
  if(highest EQUAL -1)
    list(JOIN instruction_sets ", " names)
    message(FATAL_ERROR
      "NORMKIT_HIGHEST_ISA is '${NORMKIT_HIGHEST_ISA}', but this target has only ${names}")
  endif()
  math(EXPR count "${highest} + 1")
  list(SUBLIST instruction_sets 0 ${count} instruction_sets)
endif()
if(NOT NORMKIT_WITH_BF16)
  list(REMOVE_ITEM instruction_sets avx512bf16)
endif()

set(portable_flags "")
if(target MATCHES "^wasm")
  # Plain C's registers lie in memory there, and Clang 14 gives wrong results once they share slots.
  set(portable_flags "SHELL:-mllvm -no-stack-coloring")
endif()
if(target STREQUAL "wasm_simd128")
  # Only NORMKIT_ISA reaches them there, and inlined they take as long to build as all the rest.
  list(APPEND portable_flags -DNORMKIT_NO_FORCED_INLINING)
endif()
set(neon_flags "")
set(simd128_flags "")
set(avx2_flags -mavx2 -mfma -mf16c)
if(WIN32 AND CMAKE_C_COMPILER_ID STREQUAL GNU)
  # GCC spills wide registers with aligned moves, but cannot align a Win64 stack beyond 16 bytes.
  list(APPEND avx2_flags -Wa,-muse-unaligned-vector-move)
endif()
set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
set(avx512bf16_flags ${avx512_flags} -mavx512bf16 -DNORMKIT_AVX512_BF16)
