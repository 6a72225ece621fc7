# Firmware that holds normkit as a subdirectory, with only what its model needs.
cmake_minimum_required(VERSION 3.21)
project(firmware LANGUAGES C)

set(NORMKIT_STACK_KIB 24 CACHE STRING "")
option(NORMKIT_WITH_BACKWARD "" OFF)
option(NORMKIT_WITH_F16 "" OFF)
option(NORMKIT_WITH_BF16 "" OFF)
option(NORMKIT_WITH_F8 "" OFF)
option(NORMKIT_WITH_GATE "" OFF)
option(NORMKIT_WITH_Y_SCALE "" OFF)
add_subdirectory(../.. normkit)

add_executable(firmware.elf board.c inference.c)
target_link_libraries(firmware.elf PRIVATE normkit::normkit m)
target_link_options(firmware.elf PRIVATE
  -nostartfiles --specs=nano.specs -T${PROJECT_SOURCE_DIR}/board.ld LINKER:--gc-sections)
