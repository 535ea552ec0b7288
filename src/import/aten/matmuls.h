// The matrix products that other families of ops build on.
#pragma once

#include "import/operators.h"

namespace castiron::aten {

void define_narrow_matmuls(Operators& ops);

/// torch.matmul, giving `dtype`. A 1-d operand is a row on the left and a column on the right.
Value matmul(const Value& a, const Value& b, DType dtype, Sizes& sizes);

/// x[..., k], weight[n, k] and an optional bias[n] give [..., n]: one matmul over all the leading axes.
Value project(const Value& x, const Value& weight, const Value& bias, DType dtype, Sizes& sizes);

}  // namespace castiron::aten
