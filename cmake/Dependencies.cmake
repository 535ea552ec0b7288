# Finds everything that the build uses. What is missing or too old gives one sentence.

function(require is_found need package)
  if(NOT is_found)
    message(FATAL_ERROR "Building Castiron needs ${need}: install ${package}.")
  endif()
endfunction()

# Sets `variable` to the folder of an installed Python package.
function(find_python_package variable module package)
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import ${module}; print(${module}.__path__[0])"
                  OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  require("${folder}" "the Python package ${module}" ${package})
  set(${variable} ${folder} PARENT_SCOPE)
endfunction()

if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 12)
  require(FALSE "g++ 12 or later" "a newer g++")
endif()

find_package(Threads REQUIRED)
find_package(fmt 9 QUIET)
require("${fmt_FOUND}" "fmt 9 or later" libfmt-dev)
find_package(nlohmann_json 3.11 QUIET)
require("${nlohmann_json_FOUND}" "nlohmann/json 3.11 or later" nlohmann-json3-dev)
find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h)
require("${DLPACK_INCLUDE_DIR}" "DLPack's header" libdlpack-dev)

# Debian's CMake packages for libzip and oneDNN ask for tools and OpenCL headers that we do not need.
find_package(PkgConfig QUIET)
require("${PkgConfig_FOUND}" pkg-config pkg-config)
pkg_check_modules(XXHASH QUIET IMPORTED_TARGET libxxhash>=0.8)
require("${XXHASH_FOUND}" "xxHash 0.8 or later" libxxhash-dev)
if(CASTIRON_CPU)
  find_library(DNNL_LIBRARY dnnl)
  require("${DNNL_LIBRARY}" "oneDNN 2.6 or later" libdnnl-dev)
  find_package(OpenMP REQUIRED)
endif()

find_package(Python 3.11 QUIET COMPONENTS Interpreter)
require("${Python_FOUND}" "Python 3.11 or later" python3)

if(NOT CASTIRON_RUNTIME_ONLY)
  find_package(CLI11 2.1 QUIET)
  require("${CLI11_FOUND}" "CLI11 2.1 or later" libcli11-dev)
  pkg_check_modules(LIBZIP QUIET IMPORTED_TARGET libzip>=1.7)
  require("${LIBZIP_FOUND}" "libzip 1.7 or later" libzip-dev)
endif()

if(CASTIRON_PYTHON AND NOT CASTIRON_RUNTIME_ONLY)
  find_package(Python 3.11 QUIET COMPONENTS Interpreter Development.Module)
  require("${Python_FOUND}" "Python's headers" python3-dev)
  find_python_package(nanobind_ROOT nanobind nanobind)
  find_package(nanobind CONFIG REQUIRED)
endif()

# CUDA comes from the wheels that PyTorch itself uses, so no toolkit has to be installed.
find_python_package(NVIDIA_ROOT nvidia.cu13 "the build requirements of pyproject.toml")

add_library(nvidia::headers INTERFACE IMPORTED)
target_include_directories(nvidia::headers INTERFACE ${NVIDIA_ROOT}/include ${NVIDIA_ROOT}/include/cccl)

add_library(nvidia::cublasLt SHARED IMPORTED)
set_target_properties(nvidia::cublasLt PROPERTIES IMPORTED_LOCATION ${NVIDIA_ROOT}/lib/libcublasLt.so.13)
target_link_libraries(nvidia::cublasLt INTERFACE nvidia::headers)
