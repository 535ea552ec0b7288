// Runs plans whose weights are in the host's memory. A plan is cut into parts whose weights fit in one slot
// of device memory. While a part computes, the next one's weights are copied into the other slot.
#pragma once

#include <memory>

#include "runtime/engine_state.h"

namespace castiron {

/// The slots are workspace, so each context has its own. The prepare plan works on the host's memory in
/// place.
std::unique_ptr<LoadedCode> with_weight_streaming(std::unique_ptr<LoadedCode> code, const EngineState& engine,
                                                  size_t slot_bytes);

}  // namespace castiron
