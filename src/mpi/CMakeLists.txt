# libnormkit_mpi, which uses only the core's public interface.
find_package(MPI REQUIRED COMPONENTS C)
if(CMAKE_CXX_COMPILER_LOADED)
  find_package(MPI QUIET COMPONENTS CXX)
endif()

add_library(normkit_mpi SHARED exchange.c verbs.c)
add_library(normkit::mpi ALIAS normkit_mpi)
target_compile_definitions(normkit_mpi PRIVATE NORMKIT_BUILDING_SHARED)
# Once installed, it takes MPI from normkit-config.cmake, which says why C++ needs its own.
target_link_libraries(normkit_mpi PUBLIC normkit $<BUILD_INTERFACE:MPI::MPI_C> PRIVATE m)
if(TARGET MPI::MPI_CXX)
  target_link_libraries(normkit_mpi INTERFACE $<BUILD_INTERFACE:MPI::MPI_CXX>)
endif()
set_target_properties(normkit_mpi PROPERTIES EXPORT_NAME mpi C_VISIBILITY_PRESET hidden
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
