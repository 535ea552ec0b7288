// Which weights stay on the device under a budget. The rest pass through two slots: see weight_streaming.h.
#pragma once

#include <cstddef>
#include <set>

#include "runtime/program.h"

namespace castiron {

struct Residency {
  /// The Weight buffers that are kept in the host's memory.
  std::set<int> streamed;
  /// Enough for the streamed weights of any one step.
  size_t slot_bytes = 0;
};

/// Keeps as much on the device as fits beside the slots. Throws if the budget is too small.
Residency choose_residency(const Program& program, size_t budget);

size_t smallest_weight_budget(const Program& program);

}  // namespace castiron
