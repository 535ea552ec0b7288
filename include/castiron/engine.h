// Loading and running compiled models. Every failure is a castiron::Error.
//
//   auto engine = castiron::Engine::load("model.iron");
//   auto context = engine.context();
//   auto outputs = context.run({{"x", x}}, stream);
#pragma once

#include <castiron/error.h>
#include <castiron/host_call.h>
#include <castiron/tensor.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace castiron {

/// Returns `bytes` (never zero) of memory on the engine's device, aligned to 16 bytes, for use on
/// `stream`. The last copy of the pointer may be dropped while work on `stream` still uses the memory, so
/// it must be freed or reused in stream order, as cudaFree and PyTorch's allocator do.
using Allocator = std::function<std::shared_ptr<void>(size_t bytes, Stream stream)>;

/// Returns the memory for output `index`: dense, row-major and aligned to 16 bytes, on the engine's device.
using OutputProvider = std::function<void*(int index, std::span<const int64_t> shape)>;

class Engine;

struct EngineOptions {
  /// Which GPU. CPU engines ignore it.
  int device = 0;
  /// Serves weights, scratch memory and outputs. Empty means the C++ heap, or cudaMalloc.
  Allocator allocator;
  /// Gives a random op its seed, as one int64 on the engine's device. Empty means the context's generator.
  std::function<Tensor(Stream stream)> draw_seed;
  /// Another engine of the same model on the same device, which lends its parameters and buffers by name. The
  /// two then see each other's writes, and hold once the weights that they lay out alike.
  const Engine* share = nullptr;
};

struct NamedInput {
  std::string_view name;
  DLTensor tensor;
};

struct EngineState;
class ContextState;

/// Scratch memory, and what is cached for each shape. Use one on one thread and one stream at a time: if the
/// stream changes between calls, order the new one after the old. It keeps its engine alive.
class Context {
 public:
  explicit Context(std::shared_ptr<const EngineState> engine);
  Context(Context&& other) noexcept;
  Context& operator=(Context&& other) noexcept;
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  /// Queues one call on `stream`, and returns outputs that belong to the caller. Inputs may have any strides.
  std::vector<Tensor> run(const std::vector<NamedInput>& inputs, Stream stream = nullptr);

  /// The same with inputs in the order of `Engine::input_names`, and outputs in the caller's own memory.
  /// `provide_output` is called once for each output, in order, after the inputs have been checked.
  void run_into(std::span<const DLTensor> inputs, const OutputProvider& provide_output,
                Stream stream = nullptr);

  /// Restarts the generator of the model's random ops. A new context's seed is unpredictable.
  void seed(uint64_t seed);

 private:
  std::unique_ptr<ContextState> state_;
};

/// A model's code and weights, on one device. Copies share them, and any number of threads may use one.
class Engine {
 public:
  /// An engine file holds machine code: load only those that you would run as a program.
  static Engine load(const std::filesystem::path& path, const EngineOptions& options = {});

  explicit Engine(std::shared_ptr<const EngineState> state);

  Context context() const;

  DLDevice device() const;
  std::vector<std::string> input_names() const;
  std::vector<std::string> output_names() const;

  /// A dense copy, made on `stream`, of the parameter, buffer or constant `name` as the model held it.
  Tensor weight(std::string_view name, Stream stream = nullptr) const;

  /// The buffers that calls write, which the next two functions can set.
  std::vector<std::string> buffer_names() const;
  /// Overwrites a buffer on `stream`. `value` has its dtype and shape and any strides, on the engine's
  /// device.
  void set_buffer(std::string_view name, const DLTensor& value, Stream stream = nullptr) const;
  /// Gives a buffer, on `stream`, the value that it had when it was loaded.
  void reset_buffer(std::string_view name, Stream stream = nullptr) const;

  /// Waits for the device, then writes the engine with its buffers' present values. The file appears whole or
  /// not at all.
  void save(const std::filesystem::path& path) const;

  /// For Castiron's own fronts.
  const EngineState& state() const { return *state_; }

 private:
  std::shared_ptr<const EngineState> state_;
};

}  // namespace castiron
