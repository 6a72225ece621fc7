# The Python extension, and what a wheel holds beside the package's sources.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

add_library(normkit_python MODULE
  extension/cuda.c extension/lrn.c extension/module.c extension/options.c extension/overlap.c
  extension/pages.c extension/tensors.c extension/verbs.c extension/views.c
  extension/aten/kernels.c extension/aten/operators.c extension/aten/originals.c
  extension/aten/pytorch.c extension/aten/saved.c extension/aten/tensor.c)
target_link_libraries(normkit_python PRIVATE normkit::static Python::Module m ${CMAKE_DL_LIBS})
# PyTorch's exceptions pass through aten/, and must run its cleanups.
target_compile_options(normkit_python PRIVATE -fexceptions)

# The limited API makes one build serve every later Python. Free-threaded Python does not have it.
if(Python_SOABI MATCHES "^cpython-[0-9]+t")
  set(suffix .${Python_SOABI}.so)
else()
  set(suffix .abi3.so)
  target_compile_definitions(normkit_python PRIVATE Py_LIMITED_API=0x030B0000)
endif()
set_target_properties(normkit_python PROPERTIES OUTPUT_NAME _native PREFIX "" SUFFIX ${suffix}
                                                C_VISIBILITY_PRESET hidden)

# The kernels are linked as plain files, since this directory does not enable CUDA or C++.
target_compile_definitions(normkit_python PRIVATE NORMKIT_WITH_CUDA=$<BOOL:${NORMKIT_CUDA}>)
if(NORMKIT_CUDA)
  find_package(CUDAToolkit REQUIRED)
  target_link_libraries(normkit_python PRIVATE
    $<TARGET_OBJECTS:normkit_cuda_objects> CUDA::cudart_static stdc++)
  add_dependencies(normkit_python normkit_cuda_objects)
  target_link_options(normkit_python PRIVATE LINKER:--exclude-libs,ALL)
endif()

if(SKBUILD)
  install(TARGETS normkit_python LIBRARY DESTINATION normkit COMPONENT python)
  install(PROGRAMS $<TARGET_FILE:normkit_tool> DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python)
endif()
