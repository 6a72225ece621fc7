# The CUDA library's tests. The same programs are built as harness_NAME, which runs the kernels on
# the CPU and needs only a C++ compiler, and as gpu_NAME, which needs a GPU and so is not registered
# with CTest: `make gpu-check` runs those.
option(NORMKIT_CUDA_HARNESS "Test the CUDA kernels on the CPU" OFF)
set(NORMKIT_CUDA_HARNESS_FLAGS "" CACHE STRING "Flags for the harness alone, such as sanitizers")
if(NOT NORMKIT_CUDA_HARNESS AND NOT NORMKIT_CUDA)
  return()
endif()

enable_language(CXX)
set(CMAKE_CXX_STANDARD 17)
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-unknown-pragmas;-ffp-contract=off>"
  "$<$<AND:$<COMPILE_LANGUAGE:CXX>,$<BOOL:${NORMKIT_WERROR}>>:-Werror>")

# Programs of the CPU's suite, which take any backend, then those of this directory.
set(programs ../cross_product.c ../hard_inputs.c ../reproducible.c ../contained.c ../tails.c
  ../activations.c ../long_sums.c ../adversarial.c ../buffered_rows.c smallest.c rows.c
  tilings.c records.c interface.cpp)
set(more_of_adversarial ../adversarial/groups.c ../adversarial/roundings.c)
foreach(name rows tilings few_blocks)
  set(more_of_${name} loops.cpp)
endforeach()
set_source_files_properties(loops.cpp PROPERTIES INCLUDE_DIRECTORIES ${PROJECT_SOURCE_DIR}/src)

# The first source gives the program its name.
function(normkit_add_cuda_program place source)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${place}_${name} ${source} ${ARGN} ${more_of_${name}})
  target_link_libraries(${place}_${name} PRIVATE normkit_${place}_backend)
  add_dependencies(${place}_tests ${place}_${name})
  if(place STREQUAL harness)
    add_test(NAME harness.${name} COMMAND harness_${name})
    set_tests_properties(harness.${name} PROPERTIES LABELS cuda ENVIRONMENT OMP_WAIT_POLICY=passive)
  endif()
endfunction()

if(NORMKIT_CUDA_HARNESS)
  separate_arguments(flags UNIX_COMMAND "${NORMKIT_CUDA_HARNESS_FLAGS}")
  # A sanitizer, or a shadow stack, would refuse the jumps between threads' stacks.
  add_library(normkit_grid STATIC harness/grid.cpp harness/narrow.cpp)
  target_include_directories(normkit_grid PUBLIC harness)
  target_link_libraries(normkit_grid PUBLIC normkit_test_support)
  target_compile_options(normkit_grid PRIVATE -O2 -fno-sanitize=all -fcf-protection=none)

  include(${PROJECT_SOURCE_DIR}/src/cuda/sources.cmake)
  set_source_files_properties(${normkit_cuda_sources} PROPERTIES LANGUAGE CXX)
  add_library(normkit_harness_backend STATIC
    ${normkit_cuda_sources} cuda_backend.cpp $<TARGET_OBJECTS:normkit_plan>)
  target_include_directories(normkit_harness_backend PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(normkit_harness_backend PUBLIC normkit_grid)
  # Sixteen bytes are read as one vector whatever their elements' type, as nvcc allows.
  target_compile_options(normkit_harness_backend PRIVATE ${flags} -fno-strict-aliasing)
  # GCC 12 drops the rounding from (double)(float)x where it vectorizes a pack's lanes.
  target_compile_options(normkit_harness_backend PRIVATE -fno-tree-vectorize)
  target_link_options(normkit_harness_backend INTERFACE ${flags})

  add_custom_target(harness_tests)
  foreach(source ${programs} routes.cpp self_check.cpp)
    normkit_add_cuda_program(harness ${source})
  endforeach()
  normkit_add_cuda_program(harness few_blocks.cpp tilings.c)

  # The control of `make gpu-check`, and something for its watchdog to find.
  set_source_files_properties(control.cu stuck.cu PROPERTIES LANGUAGE CXX)
  foreach(name control stuck)
    add_executable(harness_${name} ${name}.cu)
    target_link_libraries(harness_${name} PRIVATE normkit_grid)
    add_dependencies(harness_tests harness_${name})
  endforeach()
  target_compile_options(harness_stuck PRIVATE -g)
  add_test(NAME harness.control COMMAND harness_control 1)
  set_tests_properties(harness.control PROPERTIES LABELS cuda)

  # So that a new barrier cannot escape the test that removes each in turn.
  file(GLOB kernel_files ${PROJECT_SOURCE_DIR}/src/cuda/*.cu ${PROJECT_SOURCE_DIR}/src/cuda/*.cuh)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${kernel_files})
  set(barriers 0)
  foreach(file ${kernel_files})
    file(STRINGS ${file} lines REGEX "__syncthreads")
    list(LENGTH lines count)
    math(EXPR barriers "${barriers} + ${count}")
  endforeach()
  target_compile_definitions(harness_self_check PRIVATE BARRIERS_IN_SOURCES=${barriers})
endif()

if(NORMKIT_CUDA)
  find_package(CUDAToolkit REQUIRED)
  add_library(normkit_gpu_backend STATIC cuda_backend.cpp)
  target_link_libraries(normkit_gpu_backend PUBLIC normkit_test_support CUDA::cudart_static)

  # The shared library keeps its CUDA runtime to itself, so launches are logged from its objects.
  add_library(normkit_cuda_logged STATIC
    launch_log.cpp $<TARGET_OBJECTS:normkit_cuda_objects> $<TARGET_OBJECTS:normkit_plan>)
  add_dependencies(normkit_cuda_logged normkit_cuda_objects)
  set_target_properties(normkit_cuda_logged PROPERTIES LINKER_LANGUAGE CXX CUDA_ARCHITECTURES OFF)
  target_link_libraries(normkit_cuda_logged PUBLIC normkit::normkit CUDA::cudart_static)
  target_link_options(normkit_cuda_logged INTERFACE LINKER:--wrap=cudaLaunchKernelExC)

  add_custom_target(gpu_tests)
  foreach(source ${programs})
    normkit_add_cuda_program(gpu ${source})
    get_filename_component(name ${source} NAME_WE)
    if(name STREQUAL interface)
      target_link_libraries(gpu_${name} PRIVATE normkit::cuda)
    else()
      target_link_libraries(gpu_${name} PRIVATE normkit_cuda_logged)
    endif()
  endforeach()

  add_executable(test_without_device without_device.c)
  target_link_libraries(test_without_device PRIVATE normkit::cuda normkit_test_support)
  add_test(NAME cuda.without_device COMMAND test_without_device)
  set_tests_properties(cuda.without_device PROPERTIES
    LABELS cuda ENVIRONMENT CUDA_VISIBLE_DEVICES=-1)

  # Were the library to launch by another function, --wrap would log nothing and say nothing.
  add_executable(test_launch_log without_device.c)
  target_link_libraries(test_launch_log PRIVATE normkit_cuda_logged normkit_test_support)
  add_test(NAME cuda.launch_log COMMAND test_launch_log)
  set_tests_properties(cuda.launch_log PROPERTIES
    LABELS cuda ENVIRONMENT "CUDA_VISIBLE_DEVICES=-1;NORMKIT_TEST_LAUNCHES=1"
    PASS_REGULAR_EXPRESSION "grid of 1: ")
endif()
