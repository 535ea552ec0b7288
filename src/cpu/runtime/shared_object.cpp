#include "cpu/runtime/shared_object.h"

#include <sys/mman.h>

#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <system_error>

#include "base/error.h"

namespace castiron::cpu {
namespace {

/// dlopen returns what it has already loaded under a name, and descriptors are reused. So each load spells
/// the same folder differently, with a counter's bits as "./" and "/".
std::string unique_path(int descriptor) {
  static std::atomic<uint64_t> loads = 0;
  std::string path = "/proc/self/fd/";
  for (uint64_t bits = ++loads; bits != 0; bits /= 2) {
    path += bits % 2 == 1 ? "./" : "/";
  }
  return path + std::to_string(descriptor);
}

}  // namespace

SharedLibrary load_shared_object(std::string_view bytes) {
  const int descriptor = memfd_create("castiron-kernels", MFD_CLOEXEC);
  const std::unique_ptr<FILE, int (*)(FILE*)> file(descriptor < 0 ? nullptr : fdopen(descriptor, "w"),
                                                   std::fclose);
  if (!file || std::fwrite(bytes.data(), 1, bytes.size(), file.get()) != bytes.size() ||
      std::fflush(file.get()) != 0) {
    fail("cannot hold the engine's code in memory: {}.", std::generic_category().message(errno));
  }
  return {unique_path(descriptor), "Loading an engine's CPU code needs /proc, and executable memory files."};
}

}  // namespace castiron::cpu
