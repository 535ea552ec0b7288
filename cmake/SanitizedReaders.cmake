# The programs that tests/readers feeds damaged files to. Each builds some sources again, with ASan and UBSan.
# Those take the place of the libraries' own copy, and the rest comes from them.

function(add_sanitized_readers target optimisation)
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_executable(${target} EXCLUDE_FROM_ALL tests/readers/read_files.cpp src/cli/npy.cpp ${ARGN})
  target_compile_options(${target} PRIVATE ${sanitizers} ${optimisation} -D_GLIBCXX_ASSERTIONS)
  target_link_options(${target} PRIVATE ${sanitizers})
  target_link_libraries(${target} PRIVATE castiron_options castiron_compiler PkgConfig::LIBZIP PkgConfig::XXHASH)
  set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  # Each source keeps one entry there, for clang-tidy.
  set_target_properties(${target} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endfunction()

set(runtime_readers engine_file.cpp program_check.cpp program_json.cpp safetensors.cpp tensor_file.cpp)
list(TRANSFORM runtime_readers PREPEND src/runtime/)

# For `make test`: only the parsers. As one file, the JSON library is compiled once, which halves the time.
add_sanitized_readers(sanitized_parsers -O0 ${runtime_readers} src/base/expr_parser.cpp src/base/limits.cpp
                      src/import/archive.cpp src/import/exported.cpp)
set_target_properties(sanitized_parsers PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(sanitized_parsers PRIVATE -Wno-subobject-linkage)

# For `make fuzz-readers`: also the importer and the reports, which act on what has been parsed.
add_sanitized_readers(sanitized_readers -Og ${runtime_readers} src/runtime/report.cpp src/runtime/report_dot.cpp
                      src/runtime/sizes.cpp src/runtime/steps.cpp src/runtime/tensors.cpp src/runtime/weight_budget.cpp)
castiron_sources(sanitized_readers src/base src/ir src/import)
target_precompile_headers(sanitized_readers PRIVATE <algorithm> <functional> <map> <memory> <ranges> <set> <variant>
                          <fmt/format.h>)
