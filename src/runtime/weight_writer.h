#pragma once

#include "runtime/engine_state.h"

namespace castiron {

/// Loading and refitting work on the default stream.
constexpr Stream kLoadStream = nullptr;

/// Puts values into an engine's weights. Each of its functions has finished on the device when it returns.
class WeightWriter {
 public:
  explicit WeightWriter(EngineState& engine);

  /// Takes the device memory that `write` will need for the same arguments.
  void reserve(size_t index, const Tensor& value);
  /// `value` has been checked. It has any strides, and is on the host or a GPU.
  void write(size_t index, const Tensor& value);
  /// Makes a State buffer's present value the one that `reset_buffer` gives it.
  void remember_initial_state(size_t index);
  /// Computes what the program derives from its weights.
  void prepare();

 private:
  EngineState* engine_;
  ReadyPlan prepare_;
  Arena staging_;
  Arena scratch_;
};

}  // namespace castiron
