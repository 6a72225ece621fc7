# libnormkit_mpi, which uses only the core's public interface.
find_package(MPI REQUIRED COMPONENTS C)

add_library(normkit_mpi SHARED exchange.c verbs.c)
add_library(normkit::mpi ALIAS normkit_mpi)
target_compile_definitions(normkit_mpi PRIVATE NORMKIT_BUILDING_SHARED)
target_link_libraries(normkit_mpi PUBLIC normkit MPI::MPI_C PRIVATE m)
set_target_properties(normkit_mpi PROPERTIES EXPORT_NAME mpi C_VISIBILITY_PRESET hidden
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
