// An engine's weights and buffers on its device: making, sharing, filling and reading them.
#pragma once

#include "runtime/engine_state.h"
#include "runtime/tensors.h"

namespace castiron {

/// Makes and fills the engine's two stores, and prepares the weights. What `lender`, which may be null, has
/// under the same name comes from there rather than from `source`.
void load_stores(EngineState& engine, const WeightSource& source, const EngineState* lender);

/// Where weight `index` is kept.
Tensor placement_of(const EngineState& engine, size_t index);

/// A dense copy of weight `index`, as the model held it.
Tensor read_weight(const EngineState& engine, size_t index, Stream stream);

}  // namespace castiron
