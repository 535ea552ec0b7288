#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string_view>

namespace castiron {

/// Writes a file that appears whole, on `commit`, or not at all. Until then, what was at the path is
/// untouched.
class AtomicFile {
 public:
  explicit AtomicFile(std::filesystem::path path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  AtomicFile(AtomicFile&&) = delete;
  AtomicFile& operator=(AtomicFile&&) = delete;
  ~AtomicFile();

  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  /// Bytes written so far.
  size_t size() const { return size_; }

  /// Whether the contents reach the disk before the name does, so that the file survives a power cut.
  enum class Sync : bool { No, Yes };
  void commit(Sync sync = Sync::Yes);

 private:
  [[noreturn]] void fail_with_errno() const;

  std::filesystem::path path_;
  std::filesystem::path temporary_;
  int descriptor_ = -1;
  size_t size_ = 0;
};

}  // namespace castiron
