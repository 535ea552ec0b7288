// An engine as Python calls it: torch.Tensors in and out, on PyTorch's current stream, without the GIL.
#pragma once

#include <castiron/engine.h>
#include <nanobind/nanobind.h>

#include <memory>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "python/torch_tensors.h"

namespace castiron::python {

class Runner {
 public:
  explicit Runner(Engine engine);
  Runner(Runner&&) = default;
  Runner& operator=(Runner&&) = default;
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  ~Runner() = default;

  /// `inputs` is a list or tuple in the order of the engine's inputs.
  nb::list run(nb::handle inputs);

  const Engine& engine() const { return engine_; }

 private:
  using ContextPool = std::vector<std::unique_ptr<Context>>;

  void* add_output(nb::list& outputs, int index, std::span<const int64_t> shape) const;

  Engine engine_;
  std::vector<std::string> input_names_;
  /// For each output, `new_empty` of a tensor with its dtype and device. Unlike one imported through DLPack,
  /// a tensor made this way can be resized, and honours `record_stream`.
  std::vector<nb::object> output_makers_;
  /// The contexts that no call is using, guarded by the GIL. A stream has one unless threads overlap on it.
  std::unordered_map<Stream, ContextPool> idle_contexts_;
};

}  // namespace castiron::python
