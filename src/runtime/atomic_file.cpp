#include "runtime/atomic_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <random>
#include <system_error>
#include <utility>

#include "base/error.h"

namespace castiron {
namespace {

/// In the same folder, since a rename is atomic only within one file system.
std::filesystem::path temporary_beside(const std::filesystem::path& path) {
  std::random_device random;
  return path.parent_path() / fmt::format(".castiron-{:08x}{:08x}.tmp", random(), random());
}

}  // namespace

AtomicFile::AtomicFile(std::filesystem::path path)
    : path_(std::move(path)), temporary_(temporary_beside(path_)) {
  // The rename would replace a device or a pipe rather than write to it.
  std::error_code ignored;
  const std::filesystem::file_status status = std::filesystem::status(path_, ignored);
  if (std::filesystem::exists(status) && !std::filesystem::is_regular_file(status)) {
    fail("cannot write '{}': it exists and is not a regular file.", path_.string());
  }
  // Replacing a private file must not publish it.
  constexpr mode_t kReadAndWrite = 0666;
  const mode_t mode =
      std::filesystem::exists(status) ? static_cast<mode_t>(status.permissions()) : kReadAndWrite;
  descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode & kReadAndWrite);
  if (descriptor_ < 0) {
    fail_with_errno();
  }
}

AtomicFile::~AtomicFile() {
  close(descriptor_);
  unlink(temporary_.c_str());  // Already gone after a commit.
}

void AtomicFile::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written >= 0) {
      bytes = bytes.subspan(written);
      size_ += written;
    } else if (errno != EINTR) {
      fail_with_errno();
    }
  }
}

void AtomicFile::commit(Sync sync) {
  if ((sync == Sync::Yes && fsync(descriptor_) != 0) || std::rename(temporary_.c_str(), path_.c_str()) != 0) {
    fail_with_errno();
  }
}

void AtomicFile::fail_with_errno() const {
  const std::string reason = std::generic_category().message(errno);
  fail("cannot write '{}': {}.", path_.string(), reason);
}

}  // namespace castiron
