#include "codegen/builds.h"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <future>
#include <thread>

#include "base/switches.h"
#include "codegen/code_cache.h"
#include "codegen/embedded_files.h"

namespace castiron {
namespace {

/// Change this with the form of what a Toolchain returns.
constexpr std::string_view kEntryVersion = "1";
constexpr std::chrono::milliseconds kProgressInterval{100};

std::string digest_of_embedded_files() {
  std::string digest;
  for (const EmbeddedFile& file : embedded_files()) {
    digest = digest_of({digest, file.path, file.text});
  }
  return digest;
}

/// Calls `task` for 0 to `count - 1` on all cores. Once a task or `progress` throws, no further task starts.
void run_in_parallel(size_t count, const std::function<void(size_t)>& task, const Progress& progress) {
  std::atomic<size_t> next = 0;
  std::atomic<size_t> done = 0;
  const auto stopping_on_failure = [&](const auto& action) {
    try {
      action();
    } catch (...) {
      next = count;
      throw;
    }
  };
  const auto work = [&] {
    for (size_t item = next++; item < count; item = next++) {
      stopping_on_failure([&] { task(item); });
      ++done;
    }
  };
  const auto report = [&] { progress("building kernels", done, count); };

  std::vector<std::future<void>> workers(
      std::min<size_t>(count, std::max(1U, std::thread::hardware_concurrency())));
  for (std::future<void>& worker : workers) {
    worker = std::async(std::launch::async, work);
  }
  for (std::future<void>& worker : workers) {
    while (worker.wait_for(kProgressInterval) == std::future_status::timeout) {
      stopping_on_failure(report);
    }
  }
  report();  // Ctrl-C also ends a compiler's process. The interruption is what to tell of, not that failure.
  for (std::future<void>& worker : workers) {
    worker.get();
  }
}

}  // namespace

std::vector<std::string> build_all(std::span<const std::string> sources, const Toolchain& toolchain,
                                   const BuildOptions& options) {
  static const std::string headers = digest_of_embedded_files();
  const CodeCache cache(options.cache);
  std::vector<std::string> results(sources.size());
  std::atomic<size_t> recalled = 0;
  const auto build = [&](size_t i) {
    const std::string key = digest_of({kEntryVersion, toolchain.identity, headers, sources[i]});
    if (std::optional<std::string> known = cache.find(key)) {
      results[i] = std::move(*known);
      ++recalled;
    } else {
      results[i] = toolchain.compile(sources[i]);
      cache.keep(key, results[i]);
    }
  };
  run_in_parallel(sources.size(), build, options.progress);
  if (debugging("cache")) {
    fmt::print(stderr, "castiron: {} of {} modules came from the cache\n", recalled.load(), sources.size());
  }
  return results;
}

std::string environment_of(std::initializer_list<const char*> names) {
  std::string lines;
  for (const char* name : names) {
    if (const char* value = std::getenv(name)) {
      lines += fmt::format("{}={}\n", name, value);
    }
  }
  return lines;
}

}  // namespace castiron
