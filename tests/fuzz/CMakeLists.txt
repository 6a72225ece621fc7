# libFuzzer's targets. Every build compiles them, and the one that `run` configures links them.

function(normkit_add_fuzzer name library)
  if(CMAKE_C_FLAGS MATCHES "fuzzer-no-link")
    add_executable(fuzz_${name} ${name}.c ${ARGN})
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(fuzz_${name} OBJECT ${name}.c ${ARGN})
  endif()
  target_compile_definitions(fuzz_${name} PRIVATE _DEFAULT_SOURCE)
  target_link_libraries(fuzz_${name} PRIVATE ${library})
endfunction()

normkit_add_fuzzer(calls normkit::static decode.c)
if(TARGET normkit_npy)
  normkit_add_fuzzer(npy normkit_npy)
endif()
