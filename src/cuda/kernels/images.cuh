// What the convolution kernels that use no tensor maps have in common.
#pragma once

#include "cuda/kernels/matmul_math.cuh"

template <int kTapCount, int kStep, int kTapDistance, int kPad>
struct SlidingAxis {
  static constexpr int kTaps = kTapCount;
  static constexpr int kStride = kStep;
  static constexpr int kDilation = kTapDistance;
  static constexpr int kPadBefore = kPad;
};

/// Each pixel's channels are adjacent.
template <class Element, class Index>
struct Images {
  const Element* data;
  Index count;
  Index height;
  Index width;
  Index image_stride;
  Index line_stride;
  Index pixel_stride;

  bool has(Index y, Index x) const { return y >= 0 && y < height && x >= 0 && x < width; }
};
