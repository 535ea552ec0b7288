#include "base/limits.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"

namespace castiron {

void check_json_limits(std::string_view text) {
  if (text.size() > kMostJsonBytes) {
    fail("the JSON has {} bytes, and the limit is {}", text.size(), kMostJsonBytes);
  }
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char character = text[i];
    if (character == '"') {
      in_string = !in_string;
    } else if (in_string) {
      i += character == '\\' ? 1 : 0;
    } else if (character == ']' || character == '}') {
      --depth;
    } else if ((character == '[' || character == '{') && ++depth > kDeepestJson) {
      fail("the JSON is malformed, or nested more than {} deep", kDeepestJson);
    }
  }
}

void check_tensor_limits(std::span<const int64_t> shape, int element_bytes) {
  if (shape.size() > kMostAxes) {
    fail("a tensor has {} axes, and the limit is {}", shape.size(), kMostAxes);
  }
  int64_t bytes = element_bytes;
  for (const int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes) ||
        bytes > kMostTensorBytes) {
      fail("a tensor has the shape [{}], which is negative or over the limit of {} bytes",
           fmt::join(shape, ", "), kMostTensorBytes);
    }
  }
}

}  // namespace castiron
