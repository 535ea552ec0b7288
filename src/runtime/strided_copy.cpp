#include "runtime/strided_copy.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <span>

#include "runtime/tensors.h"

namespace castiron {
namespace {

using Axis = StridedCopy::Axis;

/// Joins neighbours that are one longer axis on both sides.
std::vector<Axis> coalesce(const std::vector<Axis>& axes) {
  std::vector<Axis> joined;
  for (const Axis& axis : axes) {
    if (!joined.empty() && joined.back().to_stride == axis.size * axis.to_stride &&
        joined.back().from_stride == axis.size * axis.from_stride) {
      joined.back() = {joined.back().size * axis.size, axis.to_stride, axis.from_stride};
    } else {
      joined.push_back(axis);
    }
  }
  return joined;
}

/// The last axis counts single bytes.
int widest_unit(const StridedCopy& copy) {
  constexpr uint64_t kWidest = 16;
  uint64_t bits = kWidest | reinterpret_cast<uintptr_t>(copy.to) | reinterpret_cast<uintptr_t>(copy.from) |
                  copy.axes.back().size;
  for (const Axis& axis : std::span(copy.axes).first(copy.axes.size() - 1)) {
    bits |= axis.to_stride | axis.from_stride;
  }
  return static_cast<int>(bits & -bits);
}

/// Goes tile by tile, so that a transposition uses all of each cache line that it touches.
template <int kUnit>
void copy_plane(std::byte* to, const std::byte* from, Axis rows, Axis columns) {
  constexpr int64_t kTile = 32;
  for (int64_t first_row = 0; first_row < rows.size; first_row += kTile) {
    for (int64_t first_column = 0; first_column < columns.size; first_column += kTile) {
      const int64_t row_end = std::min(first_row + kTile, rows.size);
      const int64_t column_end = std::min(first_column + kTile, columns.size);
      for (int64_t row = first_row; row < row_end; ++row) {
        for (int64_t column = first_column; column < column_end; ++column) {
          std::memcpy(to + (row * rows.to_stride) + (column * columns.to_stride),
                      from + (row * rows.from_stride) + (column * columns.from_stride), kUnit);
        }
      }
    }
  }
}

template <int kUnit>
void copy_axes(std::byte* to, const std::byte* from, std::span<const Axis> axes) {
  const Axis& inner = axes.back();
  const bool contiguous = inner.to_stride == kUnit && inner.from_stride == kUnit;
  if (axes.size() == 1 && contiguous) {
    std::memcpy(to, from, inner.size * kUnit);
  } else if (axes.size() <= 2 && !contiguous) {
    copy_plane<kUnit>(to, from, axes.size() == 2 ? axes.front() : Axis{1, 0, 0}, inner);
  } else {
    const Axis& outer = axes.front();
    for (int64_t i = 0; i < outer.size; ++i) {
      copy_axes<kUnit>(to + (i * outer.to_stride), from + (i * outer.from_stride), axes.subspan(1));
    }
  }
}

}  // namespace

StridedCopy strided_copy(const DLTensor& to, const DLTensor& from) {
  StridedCopy copy{.to = first_element(to), .from = first_element(from), .unit = 1, .axes = {}};
  if (dense_bytes(to) == 0) {
    copy.axes.push_back({0, 0, 0});
    return copy;
  }

  const int element_bytes = to.dtype.bits / 8;
  const std::vector<int64_t> to_strides = strides_of(to);
  const std::vector<int64_t> from_strides = strides_of(from);
  for (int axis = 0; axis < to.ndim; ++axis) {
    if (to.shape[axis] != 1) {
      copy.axes.push_back(
          {to.shape[axis], to_strides[axis] * element_bytes, from_strides[axis] * element_bytes});
    }
  }
  std::ranges::sort(copy.axes, std::greater{}, [](const Axis& axis) { return std::abs(axis.to_stride); });

  // With an element's bytes as the last axis, a contiguous run can move in units wider than an element.
  copy.axes.push_back({element_bytes, 1, 1});
  copy.axes = coalesce(copy.axes);
  copy.unit = widest_unit(copy);
  copy.axes.back() = {copy.axes.back().size / copy.unit, copy.unit, copy.unit};
  if (copy.axes.size() > 1 && copy.axes.back().size == 1) {
    copy.axes.pop_back();
  }
  return copy;
}

void copy_on_host(const StridedCopy& copy) {
  switch (copy.unit) {
    case 1: copy_axes<1>(copy.to, copy.from, copy.axes); break;
    case 2: copy_axes<2>(copy.to, copy.from, copy.axes); break;
    case 4: copy_axes<4>(copy.to, copy.from, copy.axes); break;
    case 8: copy_axes<8>(copy.to, copy.from, copy.axes); break;
    default: copy_axes<16>(copy.to, copy.from, copy.axes); break;
  }
}

}  // namespace castiron
