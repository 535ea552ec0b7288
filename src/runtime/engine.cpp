#include "runtime/engine.h"

#include <utility>

#include "base/error.h"
#include "base/switches.h"
#include "runtime/device.h"
#include "runtime/engine_file.h"
#include "runtime/engine_state.h"
#include "runtime/host_calls.h"
#include "runtime/nvtx_ranges.h"
#include "runtime/refit.h"
#include "runtime/stores.h"
#include "runtime/targets.h"
#include "runtime/weight_budget.h"
#include "runtime/weight_streaming.h"
#include "runtime/weights.h"

namespace castiron {
namespace {

size_t buffer_index(const Signature& signature, std::string_view name) {
  const size_t index = weight_index(signature, name);
  if (!signature.weights[index].written) {
    fail(
        "'{}' is a constant of this engine, because no call writes it. To set it, compile again and name it "
        "in mutable_buffers.",
        name);
  }
  return index;
}

template <class Spec>
std::vector<std::string> names_of(const std::vector<Spec>& specs) {
  std::vector<std::string> names;
  names.reserve(specs.size());
  for (const Spec& spec : specs) {
    names.push_back(spec.name);
  }
  return names;
}

SizeRange size_range_of(const Expr& size) {
  const Range range = range_of(size);
  return {range.lower, range.upper};
}

TensorInfo info_of(const TensorSpec& spec) {
  TensorInfo info{.name = spec.name, .dtype = to_dlpack(spec.dtype)};
  for (const Expr& size : spec.shape) {
    info.shape.push_back(size_range_of(size));
  }
  return info;
}

void set_up_code(EngineState& engine, const EngineOptions& options, const CodeWrapper& wrap_code) {
  engine.code = load_code(engine.program, options.device);
  if (debugging("nvtx")) {
    engine.code = with_nvtx_ranges(std::move(engine.code));
  }
  if (options.weight_budget) {
    Residency residency = choose_residency(engine.program, *options.weight_budget);
    engine.streamed = std::move(residency.streamed);
    if (residency.slot_bytes != 0) {
      engine.code = with_weight_streaming(std::move(engine.code), engine, residency.slot_bytes);
    }
  }
  if (wrap_code) {
    engine.code = wrap_code(std::move(engine.code), engine.program);
  }
}

}  // namespace

Engine make_engine(Program program, const WeightSource& weights, const EngineOptions& options,
                   const FrontOptions& front) {
  auto engine = std::make_shared<EngineState>();
  const bool is_cpu = program.target.device == Target::Device::Cpu;
  engine->program =
      is_cpu ? std::move(program) : select_target(std::move(program), cuda_architecture(options.device));
  engine->device = is_cpu ? kHost : DLDevice{kDLCUDA, options.device};
  set_up_code(*engine, options, front.wrap_code);
  engine->allocator = options.allocator ? options.allocator : default_allocator(engine->device);
  engine->host_functions = find_host_functions(engine->program);
  engine->draw_seed = options.draw_seed;
  engine->checks_indices = options.check_indices;
  engine->keeps_scratch = front.keeps_scratch;

  const EngineState* lender = options.share != nullptr ? &options.share->state() : nullptr;
  engine->family = lender != nullptr ? lender->family : std::make_shared<Family>();
  const Family::Use use(*engine->family);
  load_stores(*engine, weights, lender);
  engine->family->add(engine);
  return Engine(std::move(engine));
}

const Program& program_of(const Engine& engine) {
  return engine.state().program;
}

WeightSource weights_of(const Engine& engine) {
  return [engine](const std::string& name) {
    const Family::Use use(*engine.state().family);
    const bool is_missing = engine.state().missing.contains(weight_index(program_of(engine).signature, name));
    return is_missing ? std::nullopt : std::optional(engine.weight(name));
  };
}

Engine Engine::load(const std::filesystem::path& path, const EngineOptions& options) {
  const EngineFile file(path);
  return make_engine(file.program(), file.weights(), options);
}

Engine::Engine(std::shared_ptr<const EngineState> state) : state_(std::move(state)) {}

Context Engine::context() const {
  return Context(state_);
}

DLDevice Engine::device() const {
  return state_->device;
}

std::vector<std::string> Engine::input_names() const {
  return names_of(state_->program.signature.inputs);
}

std::vector<std::string> Engine::output_names() const {
  return names_of(state_->program.signature.outputs);
}

std::vector<TensorInfo> Engine::inputs() const {
  std::vector<TensorInfo> infos;
  for (const InputSpec& spec : state_->program.signature.inputs) {
    TensorInfo& info = infos.emplace_back(info_of(spec));
    info.written = spec.written;
    info.integer = spec.integer ? std::optional(size_range_of(*spec.integer)) : std::nullopt;
  }
  return infos;
}

std::vector<TensorInfo> Engine::outputs() const {
  std::vector<TensorInfo> infos;
  for (const TensorSpec& spec : state_->program.signature.outputs) {
    infos.push_back(info_of(spec));
  }
  return infos;
}

std::vector<std::string> Engine::weight_names() const {
  return names_of(state_->program.signature.weights);
}

Tensor Engine::weight(std::string_view name, Stream stream) const {
  const Family::Use use(*state_->family);
  const size_t index = weight_index(state_->program.signature, name);
  if (state_->missing.contains(index)) {
    fail("weight '{}' has no value, because this engine was saved without weights. Refit it first.", name);
  }
  return read_weight(*state_, index, stream);
}

void Engine::refit(const NamedTensors& weights, const RefitOptions& options) const {
  refit_family(*state_, weights, options.strict);
}

std::vector<std::string> Engine::missing_weights() const {
  const Family::Use use(*state_->family);
  std::vector<std::string> names;
  for (const size_t index : state_->missing) {
    names.push_back(state_->program.signature.weights[index].name);
  }
  return names;
}

size_t Engine::smallest_weight_budget() const {
  return castiron::smallest_weight_budget(state_->program);
}

std::vector<std::string> Engine::buffer_names() const {
  std::vector<WeightSpec> buffers = state_->program.signature.weights;
  std::erase_if(buffers, [](const WeightSpec& spec) { return !spec.written; });
  return names_of(buffers);
}

void Engine::set_buffer(std::string_view name, const DLTensor& value, Stream stream) const {
  const Family::Use use(*state_->family);
  const size_t index = buffer_index(state_->program.signature, name);
  check_weight(state_->program.signature.weights[index], value);
  if (!same_device(value.device, device())) {
    fail("the value for '{}' is on {}, but this engine runs on {}. Move it there.", name,
         describe(value.device), describe(device()));
  }
  state_->code->copy(strided_copy(placement_of(*state_, index), value), stream);
}

void Engine::reset_buffer(std::string_view name, Stream stream) const {
  const Family::Use use(*state_->family);
  const size_t index = buffer_index(state_->program.signature, name);
  const std::span<std::byte> memory = footprint(placement_of(*state_, index));
  if (const auto initial = state_->initial_state.find(index); initial != state_->initial_state.end()) {
    state_->code->transfer(memory.data(), initial->second.data(), memory.size(), stream);
  } else {
    state_->code->fill_with_zeros(memory.data(), memory.size(), stream);
  }
}

void Engine::save(const std::filesystem::path& path, const SaveOptions& options) const {
  const Family::Use use(*state_->family);
  synchronize(device());
  const Program& program = state_->program;
  const WeightSource present = weights_of(*this);
  write_engine_file(path, program,
                    options.weights ? present : without_state_dict(program.signature, present));
}

}  // namespace castiron
