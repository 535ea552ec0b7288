// Dynamic input axes that may be 0.
#pragma once

#include <map>
#include <string>

#include "import/sizes.h"

namespace castiron::aten {

/// For an op that PyTorch treats differently without elements, and so not as the export recorded: guards
/// against input sizes at which `size` is 0.
void guard_against_zero(const Expr& size, Sizes& sizes);

/// Adds guards against the sizes at which a node would read from, or scatter into, a tensor without elements.
/// Kernels clamp positions into range before they fault or mask, and so need one that exists.
void guard_empty_reads(const ir::Graph& graph, Sizes& sizes);

/// Sizes that may be 0 make for slower plans. So where the guards rule that out anyway, as they do for most
/// sequence models, this raises the bounds in `ranges`. Returns whether it raised any.
bool rule_out_zeros(const Sizes& sizes, std::map<std::string, exported::Bounds>& ranges);

}  // namespace castiron::aten
