# libnormkit. The shared and static libraries share all objects but those of api/, which the static
# one does not export: two plugins that each hold a copy must not call each other's.

add_compile_definitions(${left_out})
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ${has_shared_libraries})

set(public_definitions "")
if(NOT NORMKIT_STACK_KIB STREQUAL "")
  if(NOT NORMKIT_STACK_KIB MATCHES "^[1-9][0-9]?[0-9]?$" OR NORMKIT_STACK_KIB LESS 24)
    message(FATAL_ERROR "NORMKIT_STACK_KIB is '${NORMKIT_STACK_KIB}' but must be from 24 to 999")
  endif()
  math(EXPR stack_bytes "${NORMKIT_STACK_KIB} * 1024")
  set(public_definitions NORMKIT_STACK_BYTES=${stack_bytes})
endif()

# Lets a firmware's linker drop each function that is not called.
if(NOT NORMKIT_WITH_OS)
  add_compile_options(-ffunction-sections -fdata-sections)
endif()

if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  # Binding a function at its first call saves the vector registers: 3 KiB of stack with AVX-512.
  add_compile_options(-fno-plt)
  # A frame is larger than a guard page. Without probes, a small stack would be overrun in silence.
  include(CheckCCompilerFlag)
  check_c_compiler_flag("-Werror -fstack-clash-protection" normkit_has_stack_probes)
  if(normkit_has_stack_probes)
    # For AArch64, GCC would count on a guard of 64 KiB.
    add_compile_options(-fstack-clash-protection
      $<$<C_COMPILER_ID:GNU>:--param=stack-clash-protection-guard-size=12>)
  endif()
endif()

# Other build types keep the builder's level of optimization.
set(for_speed $<CONFIG:Release,RelWithDebInfo>)

set(objects "")
function(normkit_objects name)
  add_library(${name} OBJECT ${ARGN})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_compile_definitions(${name} PRIVATE ${public_definitions})
  set(objects ${objects} $<TARGET_OBJECTS:${name}> PARENT_SCOPE)
endfunction()

normkit_objects(normkit_plan
  plan/arguments.c plan/operands.c plan/operation.c plan/packed.c plan/report.c plan/rules.c
  plan/sized.c)
if(NOT NORMKIT_WITH_OS)
  target_sources(normkit_plan PRIVATE plan/format.c)
endif()
# Its loops are over a few axes, so vector prologues would only slow small calls.
target_compile_options(normkit_plan PRIVATE -fno-tree-vectorize)
normkit_objects(normkit_engine
  cpu/buffered.c cpu/derived.c cpu/gate.c cpu/scales.c
  cpu/cpu.c cpu/forward.c cpu/layout.c cpu/lines.c cpu/machine.c cpu/measure.c cpu/quick_z.c
  cpu/route.c cpu/row_parameters.c cpu/rows.c cpu/running.c cpu/scratch.c cpu/slots.c
  cpu/space.c cpu/statistics.c cpu/tasks.c cpu/threads.c cpu/tiles.c cpu/totals.c cpu/traffic.c
  cpu/transfer.c)
target_compile_options(normkit_engine PRIVATE $<${for_speed}:-O2> -ftree-vectorize)
if(NORMKIT_WITH_BACKWARD)
  target_sources(normkit_engine PRIVATE
    cpu/backward.c cpu/dy.c cpu/gradient_outputs.c cpu/gradient_sums.c)
endif()

list(LENGTH instruction_sets count)
set_source_files_properties(cpu/machine.c PROPERTIES COMPILE_DEFINITIONS NORMKIT_ISA_COUNT=${count})
if(count EQUAL 1)
  target_compile_definitions(normkit_engine PRIVATE NORMKIT_WITH_VECTORS=0)
endif()

# `stored` is the type's value in normkit.h.
function(normkit_kernels isa unit source stored)
  set(name normkit_${isa}_${unit})
  string(REPLACE bf16 "" layer ${isa})
  normkit_objects(${name} cpu/kernels/${source})
  target_compile_definitions(${name} PRIVATE
    NORMKIT_ISA=${isa} NORMKIT_UNIT=${unit} NORMKIT_STORED=${stored}
    NORMKIT_WIDE=$<STREQUAL:${stored},2> NORMKIT_TUNED=$<NOT:$<STREQUAL:${isa},portable>>
    NORMKIT_SIMD_HEADER="cpu/simd/${layer}.h")
  # Neither option changes a result; they let loops over groups be vectorized.
  target_compile_options(${name} PRIVATE ${${isa}_flags} -fopenmp-simd -fno-trapping-math)
  # Padding before functions and jumps' targets would be over a hundredth of the code.
  target_compile_options(${name} PRIVATE
    "$<$<C_COMPILER_ID:GNU>:-falign-jumps=1;-falign-functions=1>")
  # Clang warns of each such loop that a sanitizer or a low optimization level keeps scalar.
  target_compile_options(${name} PRIVATE $<$<C_COMPILER_ID:Clang,AppleClang>:-Wno-pass-failed>)
  if(isa STREQUAL portable)
    # On a Cortex-M, forced inlining triples the code and deepens the stack.
    target_compile_definitions(${name} PRIVATE
      $<$<OR:$<CONFIG:MinSizeRel>,$<NOT:$<BOOL:${NORMKIT_WITH_OS}>>>:NORMKIT_NO_FORCED_INLINING>)
  endif()
  # Kernels choose their own variants and unrolling; more of either only slows the build. Plain C is
  # seldom run where there is a vector instruction set.
  set(level -O2)
  if(source STREQUAL common.c)
    target_compile_options(${name} PRIVATE -ftree-vectorize)
    # After a loop over narrow registers, too little is left to pay for a second one.
    if(isa MATCHES "^(portable|avx2)$" AND CMAKE_C_COMPILER_ID STREQUAL GNU)
      list(APPEND level --param=vect-epilogues-nomask=0)
    endif()
  elseif(isa MATCHES "^avx" AND CMAKE_C_COMPILER_ID STREQUAL GNU)
    # Copying whole steps to save a tail's branch gains nothing.
    list(APPEND level --param=max-jump-thread-duplication-stmts=4)
  elseif(isa STREQUAL portable AND NOT instruction_sets STREQUAL portable)
    set(level -Os)
  endif()
  target_compile_options(${name} PRIVATE "$<${for_speed}:${level}>")
  set(objects ${objects} PARENT_SCOPE)
endfunction()

foreach(isa IN LISTS instruction_sets)
  if(isa STREQUAL avx512bf16)
    normkit_kernels(${isa} bf16 typed.c 4)
    continue()
  endif()
  normkit_kernels(${isa} common common.c 1)
  normkit_kernels(${isa} f32 typed.c 1)
  normkit_kernels(${isa} f64 typed.c 2)
  # Plain C converts the other types first, which costs it little.
  if(isa STREQUAL portable)
    continue()
  endif()
  if(NORMKIT_WITH_F16)
    normkit_kernels(${isa} f16 typed.c 3)
  endif()
  if(NORMKIT_WITH_BF16)
    normkit_kernels(${isa} bf16 typed.c 4)
  endif()
  if(NORMKIT_WITH_QUANTIZED)
    normkit_kernels(${isa} bytes typed.c 6)
  endif()
endforeach()

if(NORMKIT_WITH_LRN)
  normkit_objects(normkit_lrn plan/lrn.c cpu/lrn.c cpu/lrn_extremes.c cpu/lrn_route.c)
  target_compile_options(normkit_lrn PRIVATE $<${for_speed}:-O2>)
  set(tables "")
  foreach(isa IN LISTS instruction_sets)
    string(REPLACE bf16 "" wide_isa ${isa})
    normkit_kernels(${isa} lrn_f32 lrn.c 1)
    if(isa STREQUAL wide_isa)
      normkit_kernels(${isa} lrn_f64 lrn.c 2)
    endif()
    list(APPEND tables "TABLES(${wide_isa},${isa})")
  endforeach()
  list(JOIN tables , tables)
  target_compile_definitions(normkit_lrn PRIVATE "NORMKIT_LRN_TABLES=${tables}")
endif()

set(openmp "")
if(NORMKIT_OPENMP)
  find_package(OpenMP COMPONENTS C)
endif()
if(NORMKIT_OPENMP AND OpenMP_C_FOUND)
  set(openmp OpenMP::OpenMP_C)
  target_link_libraries(normkit_engine PRIVATE ${openmp})
endif()

function(normkit_library name kind)
  add_library(${name} ${kind} ${objects}
    api/build.c api/fold.c api/layers.c api/lrn.c api/merge.c api/names.c api/prepared.c
    api/verbs.c api/views.c)
  target_include_directories(${name}
    PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${name} PRIVATE m $<BUILD_INTERFACE:${openmp}>)
  target_compile_definitions(${name} PUBLIC ${public_definitions})
  set_target_properties(${name} PROPERTIES OUTPUT_NAME normkit)
endfunction()

# The header tells GCC that constructors do not read the tensor. It then mistakes passing the pointer
# on for a read.
set_source_files_properties(api/views.c PROPERTIES
  COMPILE_OPTIONS $<$<C_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)

normkit_library(normkit_static STATIC)
set_target_properties(normkit_static PROPERTIES EXPORT_NAME static)
if(openmp)
  # Whoever links the installed archive needs the runtime that it was compiled for, whatever their
  # own compiler and languages. Any driver finds GCC's by name.
  if(CMAKE_C_COMPILER_ID STREQUAL GNU)
    set(runtime ${OpenMP_C_LIB_NAMES})
  else()
    set(runtime ${OpenMP_C_LIBRARIES})
  endif()
  foreach(library IN LISTS runtime)
    target_link_libraries(normkit_static INTERFACE $<INSTALL_INTERFACE:${library}>)
  endforeach()
  set_property(TARGET normkit_static PROPERTY NORMKIT_OPENMP_RUNTIME ${runtime})
endif()

if(NORMKIT_SHARED)
  normkit_library(normkit SHARED)
  set_target_properties(normkit PROPERTIES DEFINE_SYMBOL NORMKIT_BUILDING_SHARED
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
  if(openmp AND CMAKE_EXECUTABLE_FORMAT STREQUAL ELF)
    # OpenMP's threads outlive a call, and dlclose would unmap the code that they wait in.
    target_link_options(normkit PRIVATE LINKER:-z,nodelete)
  endif()
else()
  add_library(normkit INTERFACE)
  target_link_libraries(normkit INTERFACE normkit_static)
endif()
add_library(normkit::normkit ALIAS normkit)
add_library(normkit::static ALIAS normkit_static)
