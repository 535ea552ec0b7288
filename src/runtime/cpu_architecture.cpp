#include "runtime/cpu_architecture.h"

#include <algorithm>
#include <vector>

namespace castiron {
namespace {

/// Ascending.
std::vector<std::string_view> supported_levels() {
#if defined(__x86_64__)
  std::vector<std::string_view> levels{"x86-64"};
  if (__builtin_cpu_supports("x86-64-v2")) {
    levels.emplace_back("x86-64-v2");
  }
  if (__builtin_cpu_supports("x86-64-v3")) {
    levels.emplace_back("x86-64-v3");
  }
  if (__builtin_cpu_supports("x86-64-v4")) {
    levels.emplace_back("x86-64-v4");
  }
  return levels;
#elif defined(__aarch64__)
  return {"aarch64"};
#else
#error "Castiron runs on x86-64 and aarch64"
#endif
}

}  // namespace

std::string cpu_architecture() {
  return std::string(supported_levels().back());
}

bool cpu_runs(std::string_view architecture) {
  return std::ranges::count(supported_levels(), architecture) != 0;
}

}  // namespace castiron
