#include "cuda/runtime/copy.h"

#include <algorithm>

#include "cuda/kernels/strided_copy.cuh"
#include "cuda/runtime/driver.h"

namespace castiron::cuda {
namespace {

/// Enough to fill any GPU. Beyond it, threads loop.
constexpr long long kMostBlocks = 16384;

void copy_by_outer_axis(const Function& function, const StridedCopy& copy, CUstream stream) {
  const StridedCopy::Axis outer = copy.axes.front();
  StridedCopy slice = copy;
  slice.axes.erase(slice.axes.begin());
  for (int64_t i = 0; i < outer.size; ++i) {
    slice.to = copy.to + (i * outer.to_stride);
    slice.from = copy.from + (i * outer.from_stride);
    copy_on_gpu(function, slice, stream);
  }
}

}  // namespace

void copy_on_gpu(const Function& function, const StridedCopy& copy, CUstream stream) {
  if (copy.axes.size() > StridedCopyParameters::kMostAxes) {
    copy_by_outer_axis(function, copy, stream);
    return;
  }
  StridedCopyParameters parameters{.to = reinterpret_cast<char*>(copy.to),
                                   .from = reinterpret_cast<const char*>(copy.from),
                                   .moves = 1,
                                   .unit = copy.unit,
                                   .rank = 0,
                                   .axes = {}};
  for (const StridedCopy::Axis& axis : copy.axes) {
    parameters.axes[parameters.rank++] = {axis.size, axis.to_stride, axis.from_stride};
    parameters.moves *= axis.size;
  }
  if (parameters.moves == 0) {
    return;
  }
  const long long blocks =
      std::min((parameters.moves + function.threads - 1) / function.threads, kMostBlocks);
  void* value = &parameters;
  check(function.launch(static_cast<unsigned>(blocks), &value, /*overlap=*/false, stream), "copy a tensor");
}

}  // namespace castiron::cuda
