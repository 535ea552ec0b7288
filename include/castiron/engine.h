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
#include <optional>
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
  /// The most device memory for weights, with one context. Those that do not fit stay in the host's memory,
  /// and each call copies them in while it computes.
  std::optional<size_t> weight_budget;
  /// Makes an index out of range on a GPU fail only its own call, as on the CPU, and not the CUDA context. A
  /// call that checks indices then waits for its stream, and cannot be captured.
  bool check_indices = false;
};

struct RefitOptions {
  /// Whether a name that the engine lacks is an error. Otherwise it is skipped.
  bool strict = true;
};

struct SaveOptions {
  /// False leaves out the parameters and persistent buffers, which `refit` must then supply.
  bool weights = true;
};

/// Inclusive. The limits of int64_t stand for "unbounded".
struct SizeRange {
  int64_t min = 0;
  int64_t max = 0;
};

/// An input or an output.
struct TensorInfo {
  std::string name;
  DLDataType dtype{};
  std::vector<SizeRange> shape;
  /// Whether calls write to this input.
  bool written = false;
  /// The values of an input that is a Python int, which is passed as a 0-d int64 tensor on the host.
  std::optional<SizeRange> integer;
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
  std::vector<TensorInfo> inputs() const;
  std::vector<TensorInfo> outputs() const;

  /// Every parameter, buffer and constant.
  std::vector<std::string> weight_names() const;
  /// A dense copy, made on `stream`, of the parameter, buffer or constant `name` as the model held it.
  Tensor weight(std::string_view name, Stream stream = nullptr) const;

  /// Replaces some or all of the weights, here and in the engines that share them. Each tensor has the dtype
  /// and shape that were exported, any strides, and is on the host or a GPU. This waits for calls in flight,
  /// and writes in place, so contexts and captured graphs stay valid. If it is refused, nothing has changed.
  void refit(const NamedTensors& weights, const RefitOptions& options = {}) const;
  /// What `refit` has yet to supply, if the file was saved without weights. Until then, calls fail.
  std::vector<std::string> missing_weights() const;
  /// The least that `EngineOptions::weight_budget` can be.
  size_t smallest_weight_budget() const;

  /// The buffers that calls write, which the next two functions can set.
  std::vector<std::string> buffer_names() const;
  /// Overwrites a buffer on `stream`. `value` has its dtype and shape and any strides, on the engine's
  /// device.
  void set_buffer(std::string_view name, const DLTensor& value, Stream stream = nullptr) const;
  /// Gives a buffer, on `stream`, the value that it had when it was loaded or last refitted.
  void reset_buffer(std::string_view name, Stream stream = nullptr) const;

  /// Waits for the device, then writes the engine with its buffers' present values. The file appears whole or
  /// not at all.
  void save(const std::filesystem::path& path, const SaveOptions& options = {}) const;

  /// For Castiron's own fronts.
  const EngineState& state() const { return *state_; }

 private:
  std::shared_ptr<const EngineState> state_;
};

}  // namespace castiron
