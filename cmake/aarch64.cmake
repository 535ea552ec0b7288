# A toolchain file for cross-building on Debian or Ubuntu. AARCH64_ROOT holds the unpacked arm64 libraries.

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)

set(CMAKE_FIND_ROOT_PATH $ENV{AARCH64_ROOT})
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)
set(ENV{PKG_CONFIG_SYSROOT_DIR} $ENV{AARCH64_ROOT})
set(ENV{PKG_CONFIG_LIBDIR} $ENV{AARCH64_ROOT}/usr/lib/aarch64-linux-gnu/pkgconfig)

set(CMAKE_EXE_LINKER_FLAGS_INIT
    "-Wl,-rpath-link,$ENV{AARCH64_ROOT}/usr/lib/aarch64-linux-gnu:$ENV{AARCH64_ROOT}/lib/aarch64-linux-gnu")
