// What to tune an attention for. Where its sizes vary, each band of them gets a kernel of its own.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "cuda/compiler/attention_tiles.h"
#include "plan/schedule.h"

namespace castiron::cuda {

struct AttentionBands {
  Expr size;
  /// Each is for sizes up to its number, and the last for all the rest. They say nothing of the mask.
  std::vector<std::pair<int64_t, AttentionProblem>> problems;
};

AttentionBands attention_bands(const ir::Value& attention, const Schedule& schedule);

}  // namespace castiron::cuda
