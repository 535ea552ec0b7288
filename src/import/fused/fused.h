// The lowerings of Castiron's own operators, torch.ops.castiron.*.
#pragma once

#include "import/operators.h"

namespace castiron::aten {

void define_fused(Operators& ops);

// The families that it adds.

}  // namespace castiron::aten
