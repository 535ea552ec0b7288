// Runs a compiler on many sources: on all cores, and only for those that the cache does not have.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "codegen/build_options.h"

namespace castiron {

struct Toolchain {
  /// All that shapes the result, but for the source and the embedded files: the compiler and its options.
  std::string identity;
  /// Several threads call this at once.
  std::function<std::string(const std::string& source)> compile;
};

/// What `toolchain.compile` returns for each source.
std::vector<std::string> build_all(std::span<const std::string> sources, const Toolchain& toolchain,
                                   const BuildOptions& options);

/// "NAME=value" lines, for a Toolchain's identity.
std::string environment_of(std::initializer_list<const char*> names);

}  // namespace castiron
