cmake_minimum_required(VERSION 3.22)
project(castiron VERSION 0.1.0 LANGUAGES CXX)

option(CASTIRON_CPU "Build the CPU back end's runtime, which needs oneDNN" ON)
option(CASTIRON_RUNTIME_ONLY "Build only what loads and runs engines: no compiler, command or Python" OFF)
option(CASTIRON_CUDA "Build the GPU back end's runtime, which needs cuBLASLt" ON)
option(CASTIRON_PYTHON "Build the Python module, which needs nanobind" ON)
option(CASTIRON_TESTS "Build the C++ tests and examples" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# The hot loops are generated at run time, so -O3 would only slow the build.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

# Paths are hashed relative to the checkout, so that every clone and worktree shares one cache.
find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1 ${CCACHE})
endif()

include(cmake/Dependencies.cmake)

# Libraries open each other and NVIDIA's by bare name, through this run path.
set(CMAKE_BUILD_RPATH $ORIGIN ${NVIDIA_ROOT}/lib)
set(CMAKE_INSTALL_RPATH $ORIGIN $ORIGIN/../nvidia/cu13/lib)

# An undefined symbol fails the link, rather than a later dlopen.
string(APPEND CMAKE_SHARED_LINKER_FLAGS " -Wl,--no-undefined")

add_library(castiron_options INTERFACE)
target_include_directories(castiron_options INTERFACE src include)
target_include_directories(castiron_options SYSTEM INTERFACE ${DLPACK_INCLUDE_DIR})
target_compile_options(castiron_options INTERFACE -Wall -Wextra -Wno-missing-field-initializers
                                                  -fno-semantic-interposition)
target_link_libraries(castiron_options INTERFACE fmt::fmt nlohmann_json::nlohmann_json)
if(fmt_VERSION VERSION_GREATER_EQUAL 12)
  # Without this, <fmt/core.h> no longer has fmt::format.
  target_compile_definitions(castiron_options INTERFACE FMT_DEPRECATED_HEAVY_CORE)
endif()

# Adds every .cpp file under the given folders, so that a new file needs no edit here.
function(castiron_sources target)
  list(TRANSFORM ARGN APPEND /*.cpp OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
  target_sources(${target} PRIVATE ${sources})
  target_link_libraries(${target} PRIVATE castiron_options)
endfunction()

# The runtime: all that a program needs to load an engine.
add_library(castiron SHARED)
castiron_sources(castiron src/base src/runtime)
target_include_directories(castiron INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(castiron PRIVATE PkgConfig::XXHASH nvidia::headers Threads::Threads ${CMAKE_DL_LIBS})

# The back ends' runtimes, which libcastiron opens when an engine needs one.
if(CASTIRON_CPU)
  add_library(castiron_cpu MODULE)
  castiron_sources(castiron_cpu src/cpu/runtime)
  target_link_libraries(castiron_cpu PRIVATE castiron ${DNNL_LIBRARY} OpenMP::OpenMP_CXX)
endif()

if(CASTIRON_CUDA)
  add_library(castiron_cuda MODULE)
  castiron_sources(castiron_cuda src/cuda/runtime)
  target_link_libraries(castiron_cuda PRIVATE castiron nvidia::cublasLt)
endif()

if(NOT SKBUILD)
  include(cmake/Package.cmake)
endif()

if(CASTIRON_TESTS)
  find_package(GTest REQUIRED)
  add_executable(castiron_tests)
  castiron_sources(castiron_tests tests/cpp/base tests/cpp/runtime)
  target_link_libraries(castiron_tests PRIVATE castiron GTest::gtest_main)

  # An example sees what a user sees: the public headers and the runtime.
  file(GLOB examples CONFIGURE_DEPENDS examples/cpp/*.cpp)
  foreach(source IN LISTS examples)
    cmake_path(GET source STEM name)
    add_executable(${name} ${source})
    target_compile_options(${name} PRIVATE -Wall -Wextra)
    target_link_libraries(${name} PRIVATE castiron)
  endforeach()
endif()

if(CASTIRON_RUNTIME_ONLY)
  return()
endif()

# The compiler. It opens NVRTC only to build for a GPU.
add_library(castiron_compiler SHARED)
castiron_sources(castiron_compiler src/ir src/import src/passes src/plan src/codegen src/compiler
                 src/cpu/compiler src/cuda/compiler)
target_link_libraries(castiron_compiler PUBLIC castiron
                      PRIVATE PkgConfig::LIBZIP PkgConfig::XXHASH nvidia::headers Threads::Threads ${CMAKE_DL_LIBS})

file(GLOB_RECURSE embedded CONFIGURE_DEPENDS src/codegen/prelude/*.h src/codegen/routines/*.h src/cpu/kernels/*.h
     src/cuda/kernels/*.cuh)
add_custom_command(
  OUTPUT embedded_files.cpp
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}/src "-DFILES=${embedded}" -DOUTPUT=embedded_files.cpp
          -P ${PROJECT_SOURCE_DIR}/cmake/Embed.cmake
  DEPENDS ${embedded} cmake/Embed.cmake
  VERBATIM)
target_sources(castiron_compiler PRIVATE embedded_files.cpp)

# The fronts.
add_executable(castiron_cli)
castiron_sources(castiron_cli src/cli)
target_link_libraries(castiron_cli PRIVATE castiron_compiler CLI11::CLI11 nvidia::headers)
set_target_properties(castiron_cli PROPERTIES OUTPUT_NAME castiron)

if(CASTIRON_PYTHON)
  nanobind_add_module(_native NOMINSIZE NB_SUPPRESS_WARNINGS)
  castiron_sources(_native src/python)
  target_link_libraries(_native PRIVATE castiron_compiler)
endif()

set_source_files_properties(src/cli/main.cpp src/python/bindings.cpp PROPERTIES COMPILE_DEFINITIONS
                                                                              CASTIRON_VERSION="${PROJECT_VERSION}")

if(SKBUILD)
  include(cmake/Wheel.cmake)
endif()

if(CASTIRON_TESTS)
  castiron_sources(castiron_tests tests/cpp/compiler tests/cpp/import)
  target_link_libraries(castiron_tests PRIVATE castiron_compiler)
  include(cmake/SanitizedReaders.cmake)
endif()
