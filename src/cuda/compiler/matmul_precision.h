// Which matmuls and convolutions run on tensor cores.
#pragma once

#include "base/tf32.h"
#include "ir/graph.h"

namespace castiron::cuda {

/// Whether a library may be left to choose TF32 for this product.
bool allows_tf32(Tf32 flags, const ir::Value& product);

/// Whether its operands are of a half type, or are float32 and would be rounded to TF32 in eager too.
bool suits_tensor_cores(Tf32 flags, const ir::Value& product);

}  // namespace castiron::cuda
