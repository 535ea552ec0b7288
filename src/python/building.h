// The cache and the progress of a compilation that Python asks for.
#pragma once

#include <nanobind/nanobind.h>

#include <filesystem>
#include <optional>

#include "codegen/build_options.h"

namespace castiron::python {

namespace nb = nanobind;

/// CacheOptions, with Python's functions for a store.
struct CacheSettings {
  std::filesystem::path folder;
  std::optional<size_t> max_bytes;
  bool read = true;
  bool write = true;
  std::optional<nb::callable> load;
  std::optional<nb::callable> save;
};

void bind_cache_settings(nb::module_& module);

/// For use without the GIL, while `cache` lives. It shows progress, and raises KeyboardInterrupt on Ctrl-C.
BuildOptions build_options(const CacheSettings& cache);

}  // namespace castiron::python
