// One call: check the inputs, stage those that need it, run the script if there is one, and then the plan.
#include <castiron/engine.h>

#include <deque>
#include <utility>

#include "base/error.h"
#include "runtime/engine_state.h"
#include "runtime/inputs.h"
#include "runtime/interpreter.h"
#include "runtime/stage_cache.h"
#include "runtime/tensors.h"

namespace castiron {
namespace {

bool needs_staging(const InputSpec& spec, const DLTensor& input) {
  return !spec.integer && (!is_dense(input) || !is_tensor_aligned(first_element(input)));
}

std::vector<Shape> output_shapes_of(const Signature& signature) {
  std::vector<Shape> shapes;
  shapes.reserve(signature.outputs.size());
  for (const TensorSpec& output : signature.outputs) {
    shapes.push_back(output.shape);
  }
  return shapes;
}

Tensor permuted(const DLTensor& tensor, std::span<const int> order) {
  const std::vector<int64_t> given_strides = strides_of(tensor);
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
  for (const int axis : order) {
    shape.push_back(tensor.shape[axis]);
    strides.push_back(given_strides[axis]);
  }
  return {borrow(first_element(tensor), tensor.device, tensor.dtype, shape, strides), nullptr};
}

DLTensor dense_like(const DLTensor& tensor, std::byte* memory) {
  return borrow(memory, tensor.device, tensor.dtype, shape_of(tensor));
}

}  // namespace

class ContextState {
 public:
  explicit ContextState(std::shared_ptr<const EngineState> engine)
      : engine_(std::move(engine)),
        last_stage_(*engine_, engine_->program.plans, output_shapes_of(engine_->program.signature)),
        interpreter_(*engine_, scratch_) {}

  const EngineState& engine() const { return *engine_; }
  void seed(uint64_t seed) { interpreter_.seed(seed); }

  void run(std::span<const DLTensor> inputs, const OutputProvider& provide_output, Stream stream) {
    const Signature& signature = engine_->program.signature;
    const Family::Use use(*engine_->family);
    if (!engine_->missing.empty()) {
      fail("this engine was saved without weights, and {} have no value yet, such as '{}'. Refit it first.",
           engine_->missing.size(), signature.weights[*engine_->missing.begin()].name);
    }
    check_input_types(signature, engine_->device, inputs);
    const std::vector<int64_t>& sizes = sizes_of(inputs);
    check_input_layouts(signature, inputs, sizes);

    put_axes_in_order(inputs);
    stage_inputs(ordered_, stream);
    if (engine_->program.script.empty()) {
      finish(sizes, input_addresses_, provide_output, stream);
    } else {
      interpreter_.run(sizes, input_addresses_, stream, [&](auto all_sizes, auto variables) {
        finish(all_sizes, variables, provide_output, stream);
      });
    }
    copy_back_written_inputs(ordered_, stream);

    if (!engine_->keeps_scratch) {
      scratch_ = {};
      staging_ = {};
    } else if (engine_->code->is_capturing(stream)) {
      scratch_.retain();
      staging_.retain();
    }
  }

 private:
  const InputSpec& spec(size_t input) const { return engine_->program.signature.inputs[input]; }

  const std::vector<int64_t>& sizes_of(std::span<const DLTensor> inputs) {
    key_.clear();
    for (size_t i = 0; i < inputs.size(); ++i) {
      key_.insert(key_.end(), inputs[i].shape, inputs[i].shape + inputs[i].ndim);
      if (spec(i).integer) {
        key_.push_back(integer_in(inputs[i]));
      }
    }
    const std::vector<int64_t>* known = sizes_.find(key_);
    return known != nullptr ? *known : sizes_.put(key_, bind_sizes(engine_->program.signature, inputs));
  }

  void finish(std::span<const int64_t> sizes, std::span<std::byte* const> inputs,
              const OutputProvider& provide_output, Stream stream) {
    BoundStage& stage = last_stage_.at(sizes);
    collect_outputs(stage, provide_output);
    stage.plan.run(inputs, output_addresses_, scratch_, stream);
  }

  void collect_outputs(const BoundStage& stage, const OutputProvider& provide_output) {
    output_addresses_.clear();
    for (size_t i = 0; i < stage.output_shapes.size(); ++i) {
      void* memory = provide_output(static_cast<int>(i), stage.output_shapes[i]);
      if ((memory == nullptr || !is_tensor_aligned(memory)) && count_elements(stage.output_shapes[i]) != 0) {
        fail("the memory provided for output '{}' is null or not aligned to {} bytes.",
             engine_->program.signature.outputs[i].name, kTensorAlignment);
      }
      output_addresses_.push_back(static_cast<std::byte*>(memory));
    }
  }

  /// Describes each input with its axes as the program expects to find them in memory.
  void put_axes_in_order(std::span<const DLTensor> inputs) {
    ordered_.assign(inputs.begin(), inputs.end());
    permuted_.clear();
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!spec(i).axis_order.empty()) {
        ordered_[i] = permuted_.emplace_back(permuted(inputs[i], spec(i).axis_order));
      }
    }
  }

  /// Steps see only dense, aligned tensors, so any other input is copied first.
  void stage_inputs(std::span<const DLTensor> inputs, Stream stream) {
    size_t bytes = 0;
    for (size_t i = 0; i < inputs.size(); ++i) {
      bytes += needs_staging(spec(i), inputs[i]) ? align_buffer(dense_bytes(inputs[i])) : 0;
    }
    std::byte* next = staging_.reserve(engine_->allocator, bytes, stream);

    input_addresses_.clear();
    for (size_t i = 0; i < inputs.size(); ++i) {
      const DLTensor& input = inputs[i];
      if (needs_staging(spec(i), input)) {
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
      if (spec(i).written && needs_staging(spec(i), inputs[i])) {
        engine_->code->copy(strided_copy(inputs[i], dense_like(inputs[i], input_addresses_[i])), stream);
      }
    }
  }

  // First, so that the code outlives the plans that are bound to it.
  std::shared_ptr<const EngineState> engine_;
  Arena scratch_;
  Arena staging_;
  /// The symbols' values, by the inputs' shapes and integers.
  RecentEntries<std::vector<int64_t>> sizes_;
  StageCache last_stage_;
  Interpreter interpreter_;

  // Kept between calls so that a repeated call allocates nothing.
  std::vector<int64_t> key_;
  std::vector<DLTensor> ordered_;
  std::deque<Tensor> permuted_;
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

void Context::seed(uint64_t seed) {
  state_->seed(seed);
}

void Context::run_into(std::span<const DLTensor> inputs, const OutputProvider& provide_output,
                       Stream stream) {
  state_->run(inputs, provide_output, stream);
}

}  // namespace castiron
