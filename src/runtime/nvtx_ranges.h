#pragma once

#include <memory>

#include "runtime/backend.h"

namespace castiron {

/// Launches each step by itself, inside an NVTX range with its label, for a profiler to show.
std::unique_ptr<LoadedCode> with_nvtx_ranges(std::unique_ptr<LoadedCode> code);

}  // namespace castiron
