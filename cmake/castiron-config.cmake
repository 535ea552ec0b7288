# What find_package(castiron) reads.

find_path(CASTIRON_DLPACK_INCLUDE_DIR dlpack/dlpack.h)
if(NOT CASTIRON_DLPACK_INCLUDE_DIR)
  set(castiron_FOUND FALSE)
  set(castiron_NOT_FOUND_MESSAGE "Castiron's headers need DLPack's: install libdlpack-dev.")
  return()
endif()

include(${CMAKE_CURRENT_LIST_DIR}/castiron-targets.cmake)
target_include_directories(castiron::castiron INTERFACE ${CASTIRON_DLPACK_INCLUDE_DIR})
