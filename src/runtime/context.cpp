// One call: check the inputs, find what is cached for their shapes, stage those that need it, and run the
// plan.
#include <castiron/engine.h>

#include <algorithm>
#include <map>
#include <utility>

#include "base/error.h"
#include "runtime/engine_state.h"
#include "runtime/inputs.h"
#include "runtime/sizes.h"
#include "runtime/tensors.h"

namespace castiron {
namespace {

/// Bounds the memory of CUDA graphs and library primitives. The least recently used shape makes room.
constexpr size_t kMostCachedShapes = 256;

/// Everything that follows from the shapes of the inputs.
struct ShapeEntry {
  std::vector<int64_t> sizes;
  std::vector<std::vector<int64_t>> output_shapes;
  ReadyPlan plan;
  uint64_t last_use = 0;
};

ShapeEntry make_entry(const EngineState& engine, std::span<const DLTensor> inputs) {
  const std::vector<int64_t> sizes = bind_sizes(engine.program.signature, inputs);
  std::vector<std::vector<int64_t>> output_shapes;
  output_shapes.reserve(engine.program.signature.outputs.size());
  for (const TensorSpec& output : engine.program.signature.outputs) {
    output_shapes.push_back(evaluate_each(output.shape, sizes));
  }
  return {sizes, std::move(output_shapes), ReadyPlan(engine, choose_plan(engine.program, sizes), sizes)};
}

bool needs_staging(const DLTensor& input) {
  return !is_dense(input) || !is_tensor_aligned(first_element(input));
}

DLTensor dense_like(const DLTensor& tensor, std::byte* memory) {
  return borrow(memory, tensor.device, tensor.dtype, shape_of(tensor));
}

}  // namespace

class ContextState {
 public:
  explicit ContextState(std::shared_ptr<const EngineState> engine) : engine_(std::move(engine)) {}

  const EngineState& engine() const { return *engine_; }

  void run(std::span<const DLTensor> inputs, const OutputProvider& provide_output, Stream stream) {
    const Signature& signature = engine_->program.signature;
    check_input_types(signature, engine_->device, inputs);
    ShapeEntry& entry = entry_for(inputs);
    check_input_layouts(signature, inputs, entry.sizes);

    collect_outputs(entry, provide_output);
    stage_inputs(inputs, stream);
    entry.plan.run(input_addresses_, output_addresses_, scratch_, stream);
    copy_back_written_inputs(inputs, stream);

    if (engine_->code->is_capturing(stream)) {
      scratch_.retain();
      staging_.retain();
    }
  }

 private:
  ShapeEntry& entry_for(std::span<const DLTensor> inputs) {
    key_.clear();
    for (const DLTensor& input : inputs) {
      key_.insert(key_.end(), input.shape, input.shape + input.ndim);
    }
    auto found = entries_.find(key_);
    if (found == entries_.end() || found->second.plan.is_stale()) {
      found = entries_.insert_or_assign(key_, make_entry(*engine_, inputs)).first;
    }
    found->second.last_use = ++calls_;
    if (entries_.size() > kMostCachedShapes) {
      entries_.erase(
          std::ranges::min_element(entries_, {}, [](const auto& pair) { return pair.second.last_use; }));
    }
    return found->second;
  }

  void collect_outputs(const ShapeEntry& entry, const OutputProvider& provide_output) {
    output_addresses_.clear();
    for (size_t i = 0; i < entry.output_shapes.size(); ++i) {
      void* memory = provide_output(static_cast<int>(i), entry.output_shapes[i]);
      if ((memory == nullptr || !is_tensor_aligned(memory)) && count_elements(entry.output_shapes[i]) != 0) {
        fail("the memory provided for output '{}' is null or not aligned to {} bytes.",
             engine_->program.signature.outputs[i].name, kTensorAlignment);
      }
      output_addresses_.push_back(static_cast<std::byte*>(memory));
    }
  }

  /// Steps see only dense, aligned tensors, so any other input is copied first.
  void stage_inputs(std::span<const DLTensor> inputs, Stream stream) {
    size_t bytes = 0;
    for (const DLTensor& input : inputs) {
      bytes += needs_staging(input) ? align_buffer(dense_bytes(input)) : 0;
    }
    std::byte* next = staging_.reserve(engine_->allocator, bytes, stream);

    input_addresses_.clear();
    for (const DLTensor& input : inputs) {
      if (needs_staging(input)) {
        engine_->code->copy(strided_copy(dense_like(input, next), input), stream);
        input_addresses_.push_back(next);
        next += align_buffer(dense_bytes(input));
      } else {
        input_addresses_.push_back(first_element(input));
      }
    }
  }

  void copy_back_written_inputs(std::span<const DLTensor> inputs, Stream stream) const {
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (engine_->program.signature.inputs[i].written && needs_staging(inputs[i])) {
        engine_->code->copy(strided_copy(inputs[i], dense_like(inputs[i], input_addresses_[i])), stream);
      }
    }
  }

  // First, so that the code outlives the plans that are bound to it.
  std::shared_ptr<const EngineState> engine_;
  Arena scratch_;
  Arena staging_;
  /// By the inputs' shapes, joined.
  std::map<std::vector<int64_t>, ShapeEntry> entries_;
  uint64_t calls_ = 0;

  // Kept between calls so that a repeated call allocates nothing.
  std::vector<int64_t> key_;
  std::vector<std::byte*> input_addresses_;
  std::vector<std::byte*> output_addresses_;
};

Context::Context(std::shared_ptr<const EngineState> engine)
    : state_(std::make_unique<ContextState>(std::move(engine))) {}
Context::Context(Context&& other) noexcept = default;
Context& Context::operator=(Context&& other) noexcept = default;
Context::~Context() = default;

std::vector<Tensor> Context::run(const std::vector<NamedInput>& inputs, Stream stream) {
  const EngineState& engine = state_->engine();
  const Signature& signature = engine.program.signature;
  std::vector<Tensor> outputs;
  const auto allocate_output = [&](int index, std::span<const int64_t> shape) {
    outputs.push_back(
        allocate_tensor(engine.allocator, engine.device, signature.outputs[index].dtype, shape, stream));
    return outputs.back().data();
  };
  state_->run(order_inputs(signature, inputs), allocate_output, stream);
  return outputs;
}

void Context::run_into(std::span<const DLTensor> inputs, const OutputProvider& provide_output,
                       Stream stream) {
  state_->run(inputs, provide_output, stream);
}

}  // namespace castiron
