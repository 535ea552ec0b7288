// How generated source becomes machine code: from where it may be recalled, and who hears of progress.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace castiron {

struct CacheOptions {
  /// Empty means $CASTIRON_CACHE_DIR, or else castiron in the user's cache folder.
  std::filesystem::path folder;
  /// Empty means $CASTIRON_CACHE_BYTES, or else 512 MiB.
  std::optional<size_t> max_bytes;
  bool read = true;
  bool write = true;

  /// The caller's own store, in place of the folder. Several threads may call these at once.
  std::function<std::optional<std::string>(const std::string& key)> load;
  std::function<void(const std::string& key, std::string_view entry)> save;
};

/// Called often, on the thread that compiles. What it throws stops the compilation. `total` is zero where it
/// is not known.
using Progress = std::function<void(std::string_view phase, size_t done, size_t total)>;

struct BuildOptions {
  CacheOptions cache;
  Progress progress = [](std::string_view, size_t, size_t) {};
};

}  // namespace castiron
