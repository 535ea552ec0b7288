// What Castiron's own fronts need of an engine beyond the public interface.
#pragma once

#include <castiron/engine.h>

#include "runtime/program.h"
#include "runtime/tensors.h"

namespace castiron {

/// Loads the program's code, copies its weights in and prepares them. They are ready for any stream on
/// return.
Engine make_engine(Program program, const WeightSource& weights, const EngineOptions& options = {});

const Program& program_of(const Engine& engine);

}  // namespace castiron
