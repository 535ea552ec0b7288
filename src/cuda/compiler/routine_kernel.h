// Kernels for routines: the portable source with a warp for each item, or a faster one where there is one.
#pragma once

#include <optional>

#include "codegen/routine_text.h"
#include "cuda/compiler/kernel_text.h"

namespace castiron::cuda {

GeneratedStep generate_routine(const Group& group, const Schedule& schedule, bool tuned);

/// A faster kernel for a routine, or nothing if it does not serve these operands. Its statements can use
/// `call`, as the portable source does.
using RoutineKernel = std::optional<KernelFrame>(RoutineText& routine);

}  // namespace castiron::cuda
