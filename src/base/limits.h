// What Castiron's readers refuse at once. Each limit is far above any real model: see docs/faults.md.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace castiron {

constexpr size_t kMostAxes = 64;
constexpr int64_t kMostTensorBytes = int64_t{1} << 48;
constexpr size_t kMostJsonBytes = size_t{1} << 30;
constexpr int kDeepestJson = 1000;

/// Throws if JSON text is too long, or nested so deeply that walking it could overflow the stack.
void check_json_limits(std::string_view text);

/// Throws if a size is negative, or there are too many axes or bytes. An empty axis counts as 1, as it does
/// in strides.
void check_tensor_limits(std::span<const int64_t> shape, int element_bytes);

}  // namespace castiron
