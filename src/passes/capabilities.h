// What the passes need to know about a back end.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "ir/graph.h"

namespace castiron {

struct Capabilities {
  /// The dtypes that its matmul library takes.
  std::vector<DType> library_matmul_dtypes;

  /// Whether it scatters along a line with many threads, and so needs repeated positions side by side.
  bool scatters_in_parallel = false;

  /// Whether it has a kernel for grouped matmuls. Otherwise its matmul library takes a group at a time.
  bool fuses_grouped_matmuls = false;

  /// Whether this float32 matmul or convolution may round its operands to TF32.
  std::function<bool(const ir::Value& product)> allows_tf32 = [](const ir::Value&) { return false; };

  /// Whether its own kernel can run this matmul, given operands that are contiguous along k.
  std::function<bool(const ir::Value& matmul)> fuses_matmul = [](const ir::Value&) { return false; };
  /// Into how many parts to cut a fused matmul's sum at these sizes. `summed_for_free` says that a kernel
  /// which can add up the parts follows anyway.
  std::function<int(const ir::Value& matmul, std::span<const int64_t> sizes, bool summed_for_free)>
      matmul_splits;

  /// Whether its own kernel can run this convolution, once a pass has laid out the operands.
  std::function<bool(const ir::Value& convolution)> fuses_convolution = [](const ir::Value&) {
    return false;
  };
  /// If set, that pass is `tile_convolutions`, with so many filters in a tile. If not, it is
  /// `fit_convolutions`.
  std::optional<int64_t> tile_filters;
  /// Whether that kernel uses plain multiply-adds, and so wants the filters last.
  std::function<bool(const ir::Value& convolution)> convolves_directly = [](const ir::Value&) {
    return false;
  };

  std::function<bool(const ir::Value& attention)> fuses_attention = [](const ir::Value&) { return false; };

  /// A routine's result from other routines, for which it has faster kernels; or else that result itself.
  std::function<ir::Value(const ir::Value& result)> recast_routine = std::identity();
};

}  // namespace castiron
