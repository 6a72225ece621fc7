# The Python extension, and what a wheel holds beside the package's sources.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

# The limited API makes one build serve every later Python. The library is linked in statically
# but its OpenMP runtime is not, so a process that also has PyTorch runs one pool.
add_library(normkit_python MODULE extension/module.c extension/options.c extension/tensors.c
                                  extension/verbs.c extension/views.c)
target_link_libraries(normkit_python PRIVATE normkit::static Python::Module)
target_compile_definitions(normkit_python PRIVATE Py_LIMITED_API=0x030B0000)
set_target_properties(normkit_python PROPERTIES OUTPUT_NAME _native PREFIX "" SUFFIX .abi3.so
                                                C_VISIBILITY_PRESET hidden)

if(SKBUILD)
  install(TARGETS normkit_python LIBRARY DESTINATION normkit COMPONENT python)
  install(PROGRAMS $<TARGET_FILE:normkit_tool> DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python)
endif()
