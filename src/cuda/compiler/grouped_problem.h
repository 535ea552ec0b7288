// What the kernels for a grouped matmul need to know of it, and the Config that tells them.
#pragma once

#include <string>

#include "cuda/compiler/matmul_tiling.h"
#include "plan/schedule.h"

namespace castiron::cuda {

/// Of half-precision elements, in a row of a tile.
constexpr int kPanelWidth = 64;

struct GroupedProblem {
  MatmulShape shape;
  Expr groups;
  bool cuts_rows = false;
  int64_t paired_run = 0;
  View a;
  View b;
  DType element = DType::BFloat16;  ///< What is multiplied.

  bool transposes_a() const { return !cuts_rows; }
  bool transposes_b() const { return !cuts_rows || (b.strides[2] != 1 && b.shape[2] != 1); }

  // A cluster lies along an axis whose tiles are counted at compile time.
  int blocks_sharing_a(const MatmulTiling& tiling) const { return cuts_rows ? tiling.cluster_blocks : 1; }
  int blocks_sharing_b(const MatmulTiling& tiling) const { return cuts_rows ? 1 : tiling.cluster_blocks; }

  Expr tiles_across(const MatmulTiling& tiling) const {
    return ceil_div(shape.n * shape.parts, tiling.columns);
  }
  /// Of all the groups. Each may end in a part of a tile.
  Expr most_tiles_down(const MatmulTiling& tiling) const {
    const Expr whole = ceil_div(shape.m, tiling.rows());
    return cuts_rows ? min(whole + groups, shape.m) : whole * groups;
  }
};

GroupedProblem problem_of(const Group& group, const Schedule& schedule);

/// Defines `Config`, as src/cuda/kernels/grouped_tiles.cuh describes it.
std::string grouped_config(const GroupedProblem& problem, const MatmulTiling& tiling,
                           std::string_view more_members);

}  // namespace castiron::cuda
