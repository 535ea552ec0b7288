// The sizes that F.interpolate gives, and where in the input each of its pixels lies.
#pragma once

#include <optional>
#include <vector>

#include "import/call.h"

namespace castiron::aten {

enum class Filter : uint8_t { Nearest, NearestExact, Linear, Cubic };

/// How one axis is resized.
struct Resize {
  int axis = 0;
  Expr from;
  Expr to;
  std::optional<double> factor;  ///< If the caller gave one, positions follow it rather than the sizes.
  bool align_corners = false;
};

/// One for each spatial axis of `x`.
std::vector<Resize> resizes_of(const Call& call, const Value& x, Filter filter);

/// The distance between two of the result's pixels, in the input's.
Value step_of(const Resize& resize, DType dtype);

/// step * (i + before) + after for each of the result's coordinates i, along its axis of a tensor of `rank`.
/// This rounds once, as PyTorch's fused multiply-add does.
Value source_positions(const Resize& resize, int rank, DType dtype, double before, double after);

}  // namespace castiron::aten
