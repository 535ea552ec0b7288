#include "runtime/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "base/error.h"

namespace castiron {
namespace {

[[noreturn]] void fail_with_errno(const std::filesystem::path& path) {
  const std::string reason = std::generic_category().message(errno);
  fail("cannot read '{}': {}.", path.string(), reason);
}

}  // namespace

MappedFile map_file(const std::filesystem::path& path) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) {
    fail_with_errno(path);
  }
  const std::unique_ptr<int, void (*)(int*)> closer(&descriptor, [](int* open_file) { close(*open_file); });

  struct stat status{};
  if (fstat(descriptor, &status) != 0) {
    fail_with_errno(path);
  }
  if (!S_ISREG(status.st_mode)) {
    fail("cannot read '{}': it is not a regular file.", path.string());
  }
  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) {
    return {};
  }

  void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (address == MAP_FAILED) {
    fail_with_errno(path);
  }
  return {.mapping = std::shared_ptr<void>(address, [size](void* mapped) { munmap(mapped, size); }),
          .bytes = {static_cast<const std::byte*>(address), size}};
}

}  // namespace castiron
