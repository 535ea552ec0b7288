// The original weights, by name.
#pragma once

#include <string_view>

#include "base/signature.h"
#include "runtime/tensors.h"

namespace castiron {

/// The position in `signature.weights` of `name`, or of the weight that it is tied to. Throws if there is
/// none.
size_t weight_index(const Signature& signature, std::string_view name);

/// Throws unless `value` has the weight's dtype and shape.
void check_weight(const WeightSpec& spec, const DLTensor& value);

/// Asks `source` for a weight, checks its dtype and shape, and returns it dense on `device`.
Tensor fetch_weight(const WeightSource& source, const WeightSpec& spec, DLDevice device);

}  // namespace castiron
