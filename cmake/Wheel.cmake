# What goes into the wheel, beside the Python source.

set(wheel_libraries castiron castiron_compiler _native)
foreach(back_end castiron_cpu castiron_cuda)
  if(TARGET ${back_end})
    list(APPEND wheel_libraries ${back_end})
  endif()
endforeach()

install(TARGETS ${wheel_libraries} RUNTIME_DEPENDENCY_SET needed DESTINATION castiron)
install(TARGETS castiron_cli DESTINATION ${SKBUILD_SCRIPTS_DIR})

# The libraries that a base system lacks. OpenSSL and zlib, which libzip needs, are left to the system: a copy
# of ours could stand in for a newer one that another package needs.
install(
  RUNTIME_DEPENDENCY_SET needed
  PRE_INCLUDE_REGEXES "^lib(dnnl|fmt|gomp|OpenCL|xxhash|zip)\\."
  PRE_EXCLUDE_REGEXES ".*"
  DESTINATION castiron)

# A wheel cannot hold links, so each library is to be there once, under the name that it is asked for by.
install(CODE [[
  file(GLOB links "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/castiron/*.so.*")
  foreach(link IN LISTS links)
    if(IS_SYMLINK "${link}")
      file(REAL_PATH "${link}" library)
      file(RENAME "${library}" "${link}")
    endif()
  endforeach()
]])

# Their licences, as Debian and Ubuntu keep them. CLI11 and nlohmann/json are compiled in.
foreach(package libcli11-dev libdnnl-dev libfmt-dev libgomp1 libxxhash-dev libzip-dev nlohmann-json3-dev
                ocl-icd-libopencl1)
  install(FILES /usr/share/doc/${package}/copyright DESTINATION ${SKBUILD_METADATA_DIR}/licenses/${package} OPTIONAL)
endforeach()

# Unlike a RUNPATH, an RPATH also serves the libraries that a bundled one needs, as oneDNN needs OpenCL.
foreach(target IN LISTS wheel_libraries ITEMS castiron_cli)
  target_link_options(${target} PRIVATE -Wl,--disable-new-dtags)
endforeach()

# Debian's own Python keeps packages in dist-packages.
set(packages $ORIGIN/../lib/python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR})
set_property(TARGET castiron_cli PROPERTY INSTALL_RPATH ${packages}/site-packages/castiron
                                                        ${packages}/dist-packages/castiron)
