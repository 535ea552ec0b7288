# Finds everything that the build uses. scripts/install_system_packages.sh names the Debian packages.

find_package(Threads REQUIRED)
find_package(fmt 9 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)

# Debian's CMake packages for libzip and oneDNN ask for tools and OpenCL headers that we do not need.
find_package(PkgConfig REQUIRED)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash>=0.8)
if(CASTIRON_CPU)
  find_library(DNNL_LIBRARY dnnl REQUIRED)
  find_package(OpenMP REQUIRED)
endif()

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)

# Sets `variable` to the folder of an installed Python package.
function(find_python_package variable package)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c "import ${package}; print(${package}.__path__[0])"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(${variable} ${folder} PARENT_SCOPE)
endfunction()

if(NOT CASTIRON_RUNTIME_ONLY)
  find_package(CLI11 2.1 REQUIRED)
  pkg_check_modules(LIBZIP REQUIRED IMPORTED_TARGET libzip>=1.7)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
  find_python_package(nanobind_ROOT nanobind)
  find_package(nanobind CONFIG REQUIRED)
endif()

# CUDA comes from the wheels that PyTorch itself uses, so no toolkit has to be installed.
find_python_package(NVIDIA_ROOT nvidia.cu13)

add_library(nvidia::headers INTERFACE IMPORTED)
target_include_directories(nvidia::headers INTERFACE ${NVIDIA_ROOT}/include ${NVIDIA_ROOT}/include/cccl)

add_library(nvidia::cublasLt SHARED IMPORTED)
set_target_properties(nvidia::cublasLt PROPERTIES IMPORTED_LOCATION ${NVIDIA_ROOT}/lib/libcublasLt.so.13)
target_link_libraries(nvidia::cublasLt INTERFACE nvidia::headers)
