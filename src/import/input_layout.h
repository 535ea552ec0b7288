// An input is read in the example's order of axes, so that a caller who keeps to it pays for no copy.
#pragma once

#include <vector>

#include "import/sizes.h"

namespace castiron {

/// The axes from outermost to innermost, if the tensor is dense in an order that is not row-major. Else
/// empty.
std::vector<int> permuted_axis_order(const exported::TensorRecord& record, const aten::Sizes& sizes);

/// The contents of input `index`, with its axes in the model's order.
ir::Value read_input(const InputSpec& spec, int index);

}  // namespace castiron
