// Joining tensors, for the other families to build on.
#pragma once

#include <vector>

#include "import/call.h"

namespace castiron::aten {

/// torch.cat: in the parts' common dtype, and with their other sizes required to match.
Value join(std::vector<Value> parts, int axis, Sizes& sizes);

}  // namespace castiron::aten
