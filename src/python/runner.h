// An engine as Python calls it: torch.Tensors in and out, on PyTorch's current stream, without the GIL.
#pragma once

#include <castiron/engine.h>
#include <nanobind/nanobind.h>

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "python/torch_tensors.h"
#include "runtime/engine.h"

namespace castiron::python {

/// The EngineOptions and FrontOptions that are Python's to choose.
struct StartOptions {
  std::optional<size_t> weight_budget;
  bool check_indices = false;
  bool keeps_scratch = true;
};

class Runner {
 public:
  /// `weights` is used without the GIL. `lender` may be null.
  static Runner start(const Program& program, const WeightSource& weights, int gpu, const Runner* lender,
                      const StartOptions& options);

  Runner(Runner&&) = default;
  Runner& operator=(Runner&&) = default;
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  ~Runner() = default;

  /// `inputs` is a list or tuple in the order of the engine's inputs.
  nb::list run(nb::handle inputs);

  /// Whether `run` would take them. Nothing runs.
  bool accepts(nb::handle inputs) const;
  /// Frees the contexts that no call is using.
  void release_scratch();

  /// An engine of its own, with the present values of the weights and buffers.
  Runner copy() const;
  /// An engine that shares this one's buffers.
  Runner with_weight_budget(std::optional<size_t> budget) const;

  const Engine& engine() const { return engine_; }
  const StartOptions& options() const { return options_; }

 private:
  using ContextPool = std::vector<std::unique_ptr<Context>>;

  Runner(Engine engine, const StartOptions& options);

  std::vector<DLTensor> views_of(nb::handle inputs) const;
  void* add_output(nb::list& outputs, int index, std::span<const int64_t> shape) const;

  Engine engine_;
  StartOptions options_;
  std::vector<std::string> input_names_;
  /// For each output, `new_empty` of a tensor with its dtype and device. Unlike one imported through DLPack,
  /// a tensor made this way can be resized, and honours `record_stream`.
  std::vector<nb::object> output_makers_;
  /// The contexts that no call is using, guarded by the GIL. A stream has one unless threads overlap on it.
  std::unordered_map<Stream, ContextPool> idle_contexts_;
};

}  // namespace castiron::python
