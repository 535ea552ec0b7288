// Compiled code, kept between processes. See docs/cache.md.
#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include "codegen/build_options.h"

namespace castiron {

/// 32 hexadecimal digits that stand for these texts, in this order.
std::string digest_of(std::initializer_list<std::string_view> texts);

/// Any number of threads and processes may use one. A folder that cannot be used only costs time.
class CodeCache {
 public:
  explicit CodeCache(CacheOptions options);

  /// Empty if there is no such entry, or it is damaged. `key` is a digest.
  std::optional<std::string> find(const std::string& key) const;
  void keep(const std::string& key, std::string_view code) const;

 private:
  CacheOptions options_;
};

}  // namespace castiron
