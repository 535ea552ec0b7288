#pragma once

#include <algorithm>
#include <cstdint>

namespace castiron {

/// An entry of TensorMap::box that shrinks with its axis, since the copy engine is slow to fill in zeros.
constexpr int box_up_to(int most) {
  return -most;
}

/// What an entry of TensorMap::box comes to, on an axis of `size`.
constexpr int64_t box_extent(int entry, int64_t size) {
  return entry >= 0 ? entry : std::min(-int64_t{entry}, size);
}

}  // namespace castiron
