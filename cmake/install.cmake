# Installs the libraries that were built, their headers, the command, and the files by which
# pkg-config and CMake find them. None of those names the prefix, so the tree may be moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/normkit)

# Where an installed directory lies as seen from the .pc file, unless it was given as absolute.
function(normkit_pkg_config_path variable directory)
  if(IS_ABSOLUTE "${CMAKE_INSTALL_${directory}}" OR IS_ABSOLUTE "${CMAKE_INSTALL_LIBDIR}")
    set(${variable} "${CMAKE_INSTALL_FULL_${directory}}" PARENT_SCOPE)
  else()
    set(${variable} "\${prefix}/${CMAKE_INSTALL_${directory}}" PARENT_SCOPE)
  endif()
endfunction()
normkit_pkg_config_path(libdir LIBDIR)
normkit_pkg_config_path(includedir INCLUDEDIR)
set(up_to_prefix "${CMAKE_INSTALL_PREFIX}")
cmake_path(RELATIVE_PATH up_to_prefix BASE_DIRECTORY "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig")

# `library` names the first target, the export set and the .pc file. The caller sets `requires`,
# `cflags`, `libs` and `private_libs` for that file.
function(normkit_install library header description)
  install(TARGETS ${library} ${ARGN} EXPORT ${library}
    RUNTIME COMPONENT normkit_runtime
    LIBRARY COMPONENT normkit_runtime NAMELINK_COMPONENT normkit_development
    ARCHIVE COMPONENT normkit_development
    INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(EXPORT ${library} NAMESPACE normkit:: FILE ${library}-targets.cmake
    DESTINATION ${package_directory} COMPONENT normkit_development)
  install(FILES include/normkit/${header}
    DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/normkit COMPONENT normkit_development)
  configure_file(cmake/library.pc.in ${library}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${library}.pc
    DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT normkit_development)
endfunction()

get_property(dependencies TARGET normkit_static PROPERTY NORMKIT_OPENMP_RUNTIME)
list(APPEND dependencies m)
list(TRANSFORM dependencies PREPEND -l REGEX "^[^/]+$")
list(JOIN dependencies " " dependencies)
get_property(cflags TARGET normkit_static PROPERTY INTERFACE_COMPILE_DEFINITIONS)
list(TRANSFORM cflags PREPEND -D)
set(requires "")
if(NORMKIT_SHARED)
  set(libs "")
  set(private_libs ${dependencies})
else()
  set(libs ${dependencies})
  set(private_libs "")
endif()
normkit_install(normkit normkit.h "${PROJECT_DESCRIPTION}" normkit_static)

# From this, MSVC's lib.exe makes an import library. The linker's own list has ordinals, by which
# a program would reach the wrong function in a later version.
if(WIN32 AND NORMKIT_SHARED)
  file(READ include/normkit/normkit.h header)
  string(REGEX MATCHALL "\nNORMKIT_[A-Z_]*API[^(]+" exports "${header}")
  list(TRANSFORM exports REPLACE ".*[ *\n]" "    ")
  list(JOIN exports "\n" exports)
  file(CONFIGURE OUTPUT libnormkit.def CONTENT "LIBRARY libnormkit.dll\nEXPORTS\n${exports}\n")
  install(FILES ${PROJECT_BINARY_DIR}/libnormkit.def
    DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT normkit_development)
endif()

set(cflags "")
set(requires "normkit = ${PROJECT_VERSION}")
set(libs "")
set(private_libs "")
set(mpi_description "normkit across the ranks of an MPI communicator")
set(cuda_description "normkit on NVIDIA GPUs")
foreach(part mpi cuda)
  if(NOT TARGET normkit_${part})
    continue()
  endif()
  set_target_properties(normkit_${part} PROPERTIES EXPORT_NAME ${part})
  # A program's own search path does not reach the libnormkit that this library needs.
  if(NOT DEFINED CMAKE_INSTALL_RPATH)
    set_target_properties(normkit_${part} PROPERTIES
      INSTALL_RPATH $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>)
  endif()
  normkit_install(normkit_${part} ${part}.h "${${part}_description}")
endforeach()

if(TARGET normkit_tool)
  install(TARGETS normkit_tool RUNTIME COMPONENT normkit_runtime)
endif()

write_basic_package_version_file(normkit-config-version.cmake
  VERSION ${PROJECT_VERSION} COMPATIBILITY SameMajorVersion)
install(FILES cmake/normkit-config.cmake ${PROJECT_BINARY_DIR}/normkit-config-version.cmake
  DESTINATION ${package_directory} COMPONENT normkit_development)
