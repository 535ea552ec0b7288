# Installs the runtime as the CMake package `castiron`, whose one target is castiron::castiron.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/castiron)

install(TARGETS castiron EXPORT castiron INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/castiron TYPE INCLUDE)
foreach(back_end castiron_cpu castiron_cuda)
  if(TARGET ${back_end})
    install(TARGETS ${back_end} DESTINATION ${CMAKE_INSTALL_LIBDIR})
  endif()
endforeach()

install(EXPORT castiron NAMESPACE castiron:: FILE castiron-targets.cmake DESTINATION ${package_folder})
write_basic_package_version_file(castiron-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/castiron-config.cmake ${PROJECT_BINARY_DIR}/castiron-config-version.cmake
        DESTINATION ${package_folder})
