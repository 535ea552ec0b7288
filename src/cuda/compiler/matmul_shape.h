// A matmul or convolution, as the one kind of problem that our kernels solve.
#pragma once

#include "plan/fusion.h"

namespace castiron::cuda {

struct MatmulShape {
  Expr batch;
  Expr m;
  Expr n;  ///< A pair of columns counts as one.
  Expr k;  ///< In each tap.
  int64_t taps = 1;
  int parts = 1;          ///< 2 where columns are paired.
  int element_bytes = 2;  ///< Of the operands.
};

MatmulShape shape_of(const ir::Value& product, bool pairs_columns);

/// The second operand as [batch or taps, columns, k].
ir::Value matrices_of_b(const ir::Value& product);

/// Whether a convolution is a plain matmul of its operands as they are.
bool is_pointwise(const ir::Value& convolution);

/// Whether a convolution's windows have few channels and do not overlap. They would waste most of each tile,
/// and unfolding them costs only one copy.
bool has_thin_patches(const ir::Value& convolution);

}  // namespace castiron::cuda
