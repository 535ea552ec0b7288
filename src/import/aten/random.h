// Random numbers as a pure function of a seed and each element's position.
#pragma once

#include "import/call.h"

namespace castiron::aten {

/// Uniform on [0, 1), with as many random bits as the float `dtype` holds exactly.
Value random_uniform(const Call& call, const Shape& shape, DType dtype);
Value random_normal(const Call& call, const Shape& shape, DType dtype);
/// True with `probability`, which broadcasts to `shape`.
Value random_mask(const Call& call, const Shape& shape, const Value& probability);
/// Zeroes each element with probability `p`, and scales the rest to keep the mean.
Value random_dropout(const Call& call, const Value& x, double p);

}  // namespace castiron::aten
