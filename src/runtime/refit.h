#pragma once

#include "runtime/engine_state.h"

namespace castiron {

/// See Engine::refit.
void refit_family(const EngineState& engine, const NamedTensors& weights, bool strict);

}  // namespace castiron
