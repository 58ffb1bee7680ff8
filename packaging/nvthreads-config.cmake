# Defines the target nvthreads::nvthreads, relative to this file, so that the prefix can be moved.
if(NOT TARGET nvthreads::nvthreads)
  # The real path, because CMake may come here by /lib, a link to /usr/lib.
  get_filename_component(_nvthreads_prefix "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
  get_filename_component(_nvthreads_prefix "${_nvthreads_prefix}/../../.." ABSOLUTE)
  add_library(nvthreads::nvthreads SHARED IMPORTED)
  set_target_properties(nvthreads::nvthreads PROPERTIES
    IMPORTED_LOCATION "${_nvthreads_prefix}/lib/@SONAME@"
    IMPORTED_SONAME "@SONAME@"
    INTERFACE_INCLUDE_DIRECTORIES "${_nvthreads_prefix}/include"
    INTERFACE_COMPILE_OPTIONS -pthread
    INTERFACE_LINK_LIBRARIES -pthread)
  unset(_nvthreads_prefix)
endif()
