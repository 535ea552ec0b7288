// Chooses the tiles of the sm_90 matmul from a cost formula. Nothing is timed, so the choice is repeatable.
#pragma once

#include <cstdint>
#include <span>

#include "ir/graph.h"

namespace castiron::cuda {

struct MatmulProblem {
  int64_t batch = 1;
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
  int result_bytes = 2;  ///< Of one element.
};

MatmulProblem problem_of(const ir::Value& matmul, std::span<const int64_t> sizes);

/// Elements of k in one stage of a queue.
constexpr int kTileDepth = 64;

struct MatmulTiling {
  int rows = 0;
  int columns = 0;
  int a_stages = 0;
  int b_stages = 0;
  /// Two blocks fit on a multiprocessor, so that the next kernel can fetch its weights while this one runs.
  bool shares_multiprocessor = false;
  double clocks = 0;  ///< Estimated.

  int shared_bytes() const;
};

MatmulTiling choose_tiling(const MatmulProblem& problem);

/// See Capabilities::matmul_splits.
int choose_splits(const ir::Value& matmul, std::span<const int64_t> sizes, bool summed_for_free);

}  // namespace castiron::cuda
