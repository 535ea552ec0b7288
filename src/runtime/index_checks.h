// Makes a bad index on a GPU fail its call, and not the CUDA context.
#pragma once

#include <memory>
#include <span>

#include "runtime/backend.h"

namespace castiron {

/// Kernels then note a bad index in a flag, and go on with position 0. The plan waits to read that flag at
/// its end, and before a step could write what came of that position to a buffer or an input.
std::unique_ptr<BoundPlan> bind_with_index_checks(const LoadedCode& code, const Program& program,
                                                  const Plan& plan, std::span<const int64_t> sizes);

}  // namespace castiron
