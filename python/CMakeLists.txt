# The Python extension, and what a wheel holds beside the package's sources.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

# The limited API makes one build serve every later Python. The library is linked in statically
# but its OpenMP runtime is not, so a process that also has PyTorch runs one pool.
add_library(normkit_python MODULE extension/module.c extension/options.c extension/tensors.c
                                  extension/verbs.c extension/views.c extension/cuda.c)
target_link_libraries(normkit_python PRIVATE normkit::static Python::Module)
target_compile_definitions(normkit_python PRIVATE Py_LIMITED_API=0x030B0000)
set_target_properties(normkit_python PROPERTIES OUTPUT_NAME _native PREFIX "" SUFFIX .abi3.so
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
