#include "python/building.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <chrono>
#include <memory>

#include "base/error.h"
#include "compiler/progress_line.h"

namespace castiron::python {
namespace {

using Clock = std::chrono::steady_clock;

/// Taking the GIL from a busy thread costs milliseconds, so not every report does.
constexpr std::chrono::milliseconds kSignalInterval{50};

Progress interruptible_progress() {
  return [line = std::make_shared<ProgressLine>(), checked = Clock::now()](
             std::string_view phase, size_t done, size_t total) mutable {
    line->show(phase, done, total);
    if (Clock::now() - checked >= kSignalInterval) {
      const nb::gil_scoped_acquire locked;
      if (PyErr_CheckSignals() != 0) {
        throw nb::python_error();
      }
      checked = Clock::now();
    }
  };
}

std::optional<std::string> load_entry(nb::handle load, const std::string& key) {
  const nb::gil_scoped_acquire locked;
  const nb::object entry = load(key);
  if (entry.is_none()) {
    return std::nullopt;
  }
  if (!nb::isinstance<nb::bytes>(entry)) {
    fail("the cache's load must return bytes or None, but returned a {}.", nb::inst_name(entry).c_str());
  }
  const auto bytes = nb::borrow<nb::bytes>(entry);
  return std::string(bytes.c_str(), bytes.size());
}

void save_entry(nb::handle save, const std::string& key, std::string_view entry) {
  const nb::gil_scoped_acquire locked;
  save(key, nb::bytes(entry.data(), entry.size()));
}

}  // namespace

void bind_cache_settings(nb::module_& module) {
  nb::class_<CacheSettings>(module, "CacheOptions")
      .def(nb::init<>())
      .def_rw("folder", &CacheSettings::folder)
      .def_rw("max_bytes", &CacheSettings::max_bytes)
      .def_rw("read", &CacheSettings::read)
      .def_rw("write", &CacheSettings::write)
      .def_rw("load", &CacheSettings::load)
      .def_rw("save", &CacheSettings::save);
}

BuildOptions build_options(const CacheSettings& cache) {
  BuildOptions options{.cache = {.folder = cache.folder,
                                 .max_bytes = cache.max_bytes,
                                 .read = cache.read,
                                 .write = cache.write},
                       .progress = interruptible_progress()};
  if (cache.load) {
    options.cache.load = std::bind_front(load_entry, nb::handle(*cache.load));
  }
  if (cache.save) {
    options.cache.save = std::bind_front(save_entry, nb::handle(*cache.save));
  }
  return options;
}

}  // namespace castiron::python
