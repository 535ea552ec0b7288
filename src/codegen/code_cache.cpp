#include "codegen/code_cache.h"

#define XXH_INLINE_ALL
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <mutex>
#include <set>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/switches.h"
#include "runtime/atomic_file.h"
#include "runtime/mapped_file.h"

namespace castiron {
namespace {

namespace fs = std::filesystem;

constexpr size_t kDigestLength = 32;
constexpr size_t kDefaultBytes = size_t{512} << 20;
/// A key's first digit picks a subfolder. Each has its share of the limit, so a write lists only that one.
constexpr size_t kSubfolders = 16;

std::string_view environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

fs::path default_folder() {
  if (const std::string_view chosen = environment("CASTIRON_CACHE_DIR"); !chosen.empty()) {
    return chosen;
  }
  if (const fs::path caches = environment("XDG_CACHE_HOME"); caches.is_absolute()) {
    return caches / "castiron";
  }
  const fs::path home = environment("HOME");
  return home.empty() ? home : home / ".cache/castiron";
}

size_t default_limit() {
  const std::string_view text = environment("CASTIRON_CACHE_BYTES");
  size_t bytes = kDefaultBytes;
  const auto [end, problem] = std::from_chars(text.begin(), text.end(), bytes);
  if (!text.empty() && (problem != std::errc() || end != text.end())) {
    fail("CASTIRON_CACHE_BYTES is '{}', but must be a whole number of bytes.", text);
  }
  return bytes;
}

void warn_once(const std::string& reason) {
  static std::mutex mutex;
  static std::set<std::string> given;
  const std::scoped_lock lock(mutex);
  if (given.insert(reason).second) {
    fmt::print(stderr, "castiron: warning: compiled code is not being cached: {}\n", reason);
  }
}

/// Makes the folder if need be. What is found in it gets executed, so nobody else may be able to write there.
bool is_private_folder(const fs::path& folder) {
  std::error_code ignored;
  fs::create_directories((folder / "").parent_path().parent_path(), ignored);
  mkdir(folder.c_str(), S_IRWXU);
  struct stat link{};  // Whoever owns a link to the folder could point it elsewhere later.
  struct stat status{};
  return lstat(folder.c_str(), &link) == 0 && link.st_uid == geteuid() &&
         stat(folder.c_str(), &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
         (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

/// Apart from whatever else is in the user's folder, since `trim` deletes files.
fs::path subfolder_of(const fs::path& folder, const std::string& key) {
  return folder / fmt::format("code-{}", key.front());
}

/// Removes the files that were used longest ago, those left by a killed writer among them.
void trim(const fs::path& subfolder, size_t most_bytes) {
  struct File {
    fs::file_time_type used;
    fs::path path;
    size_t bytes;
  };
  std::vector<File> files;
  std::error_code gone;  // Another process may be trimming too.
  for (const fs::directory_entry& entry : fs::directory_iterator(subfolder)) {
    const size_t bytes = entry.file_size(gone);
    if (!gone) {
      files.push_back({entry.last_write_time(gone), entry.path(), bytes});
    }
  }
  std::ranges::sort(files, std::greater(), &File::used);
  size_t kept_bytes = 0;
  for (const File& file : files) {
    kept_bytes += file.bytes;
    if (kept_bytes > most_bytes) {
      fs::remove(file.path, gone);
    }
  }
}

std::optional<std::string> load_from(const fs::path& folder, const std::string& key) {
  const fs::path path = subfolder_of(folder, key) / key;
  if (!is_private_folder(path.parent_path())) {
    return std::nullopt;
  }
  try {
    std::string entry(map_file(path).text());
    std::error_code ignored;
    fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
    return entry;
  } catch (const Error&) {
    return std::nullopt;
  }
}

void save_in(const fs::path& folder, size_t most_bytes, const std::string& key, std::string_view entry) {
  const fs::path subfolder = subfolder_of(folder, key);
  const size_t share = most_bytes / kSubfolders;
  if (entry.size() > share || !is_private_folder(subfolder)) {
    return;
  }
  try {
    AtomicFile file(subfolder / key);
    file.write(entry);
    file.commit(AtomicFile::Sync::No);  // What a crash damages fails its checksum.
    trim(subfolder, share);
  } catch (const std::runtime_error&) {
    warn_once(fmt::format("cannot write to '{}'. Is its disk full?", folder.string()));
  }
}

}  // namespace

std::string digest_of(std::initializer_list<std::string_view> texts) {
  std::string joined;
  for (const std::string_view text : texts) {
    joined += fmt::format("{}:{}", text.size(), text);
  }
  const XXH128_hash_t hash = XXH3_128bits(joined.data(), joined.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

CodeCache::CodeCache(CacheOptions options) : options_(std::move(options)) {
  options_.read = options_.read && enabled("cache");
  options_.write = options_.write && enabled("cache");
  if (options_.load || options_.save || !(options_.read || options_.write)) {
    return;
  }
  const fs::path folder = options_.folder.empty() ? default_folder() : options_.folder;
  if (!is_private_folder(folder)) {
    warn_once(fmt::format("'{}' is not a folder that only you can write to. Set CASTIRON_CACHE_DIR to one.",
                          folder.string()));
    return;
  }
  const size_t most_bytes = options_.max_bytes ? *options_.max_bytes : default_limit();
  options_.load = std::bind_front(load_from, folder);
  options_.save = std::bind_front(save_in, folder, most_bytes);
}

// An entry is the digest of its key and code, and then the code.

std::optional<std::string> CodeCache::find(const std::string& key) const {
  const std::optional<std::string> entry = options_.read && options_.load ? options_.load(key) : std::nullopt;
  if (!entry || entry->size() < kDigestLength) {
    return std::nullopt;
  }
  std::string code = entry->substr(kDigestLength);
  return entry->starts_with(digest_of({key, code})) ? std::optional(std::move(code)) : std::nullopt;
}

void CodeCache::keep(const std::string& key, std::string_view code) const {
  if (options_.write && options_.save) {
    options_.save(key, digest_of({key, code}).append(code));
  }
}

}  // namespace castiron
