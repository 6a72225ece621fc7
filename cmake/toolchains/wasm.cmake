# Cross-compiles for WebAssembly with clang and wasi-libc. SIMD128 is on, unless CMAKE_C_FLAGS is set.
set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_SYSTEM_PROCESSOR wasm32)
set(CMAKE_C_COMPILER clang)
set(CMAKE_C_COMPILER_TARGET wasm32-wasi)
set(CMAKE_C_FLAGS_INIT -msimd128)
# There is no guard page. A stack that comes first traps when it runs out, and spoils no data.
set(CMAKE_EXE_LINKER_FLAGS_INIT "-Wl,--stack-first,-z,stack-size=1048576")
set(CMAKE_CROSSCOMPILING_EMULATOR node --no-warnings ${CMAKE_CURRENT_LIST_DIR}/run-wasi.mjs)
option(NORMKIT_WITH_OS "" ON)
option(NORMKIT_OPENMP "" OFF)
