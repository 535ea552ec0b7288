// A loop over the first axis of some tensors, whose length may be dynamic.
#pragma once

#include <functional>
#include <vector>

#include "import/call.h"

namespace castiron::aten {

struct LoopValues {
  std::vector<Value> carried;  ///< Handed from one step to the next, with unchanging dtypes and shapes.
  std::vector<Value> slices;   ///< One step's slice of each sequence, or the whole sequences.
};

/// Lowers `step` once, and runs it for each slice of the sequences. Returns the last carried values, and each
/// step's slices stacked. The work behind a value that `step` captures is repeated at every step, unless it
/// is named in `invariants` or depends only on weights. The host never waits for the device.
LoopValues loop_over_slices(const Call& call, const LoopValues& initial, const std::vector<Value>& invariants,
                            const std::function<LoopValues(const LoopValues&)>& step);

}  // namespace castiron::aten
