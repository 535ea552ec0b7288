# The program that tests/readers feeds damaged files to. Only the code that reads files is built again, with
# ASan and UBSan. It takes the place of the libraries' own copy, and the rest comes from them.

add_executable(
  sanitized_readers EXCLUDE_FROM_ALL
  tests/readers/read_files.cpp
  src/base/expr_parser.cpp
  src/base/limits.cpp
  src/cli/npy.cpp
  src/import/archive.cpp
  src/import/exported.cpp
  src/runtime/engine_file.cpp
  src/runtime/program_check.cpp
  src/runtime/program_json.cpp
  src/runtime/safetensors.cpp
  src/runtime/tensor_file.cpp)
set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
target_compile_options(sanitized_readers PRIVATE ${sanitizers} -O0 -D_GLIBCXX_ASSERTIONS -Wno-subobject-linkage)
target_link_options(sanitized_readers PRIVATE ${sanitizers})
target_link_libraries(sanitized_readers PRIVATE castiron_options castiron_compiler PkgConfig::LIBZIP PkgConfig::XXHASH)
set_target_properties(sanitized_readers PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
# Each source keeps one entry there, for clang-tidy.
set_target_properties(sanitized_readers PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
# As one file, the JSON library is compiled once, which halves the time.
set_target_properties(sanitized_readers PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
