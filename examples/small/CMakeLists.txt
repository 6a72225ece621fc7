# A static program for x86-64 that holds only what f32 and bf16 inference needs.
cmake_minimum_required(VERSION 3.21)
project(small LANGUAGES C)

set(NORMKIT_HIGHEST_ISA avx2 CACHE STRING "")
option(NORMKIT_OPENMP "" OFF)
option(NORMKIT_WITH_BACKWARD "" OFF)
option(NORMKIT_WITH_F16 "" OFF)
option(NORMKIT_WITH_LRN "" OFF)
option(NORMKIT_WITH_QUANTIZED "" OFF)
option(NORMKIT_WITH_F8 "" OFF)
option(NORMKIT_WITH_GATE "" OFF)
option(NORMKIT_WITH_Y_SCALE "" OFF)
# The linker can then drop each function that is not called. Only debuggers need C's unwind tables.
add_compile_options(-ffunction-sections -fdata-sections -fno-asynchronous-unwind-tables)
add_subdirectory(../.. normkit)

find_package(Threads REQUIRED)
add_executable(small small.c)
target_link_libraries(small PRIVATE normkit::static Threads::Threads)
target_link_options(small PRIVATE -static -s LINKER:--gc-sections)
