// What Castiron's own fronts need of an engine beyond the public interface.
#pragma once

#include <castiron/engine.h>

#include "runtime/backend.h"
#include "runtime/program.h"
#include "runtime/tensors.h"

namespace castiron {

/// Puts something of its own between an engine and its code.
using CodeWrapper = std::function<std::unique_ptr<LoadedCode>(std::unique_ptr<LoadedCode>, const Program&)>;

struct FrontOptions {
  CodeWrapper wrap_code;
  /// False returns scratch memory after each call, captured or not. The allocator must be safe under capture.
  bool keeps_scratch = true;
};

/// Loads the program's code, copies its weights in and prepares them. They are ready for any stream on
/// return.
Engine make_engine(Program program, const WeightSource& weights, const EngineOptions& options = {},
                   const FrontOptions& front = {});

const Program& program_of(const Engine& engine);

/// The present values of the engine's weights, read on the default stream.
WeightSource weights_of(const Engine& engine);

}  // namespace castiron
