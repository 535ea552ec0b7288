#include "runtime/engine.h"

#include <utility>

#include "base/error.h"
#include "runtime/device.h"
#include "runtime/engine_file.h"
#include "runtime/engine_state.h"
#include "runtime/host_calls.h"
#include "runtime/stores.h"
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

}  // namespace

Engine make_engine(Program program, const WeightSource& weights, const EngineOptions& options,
                   const CodeWrapper& wrap_code) {
  auto engine = std::make_shared<EngineState>();
  engine->program = std::move(program);
  engine->device =
      engine->program.target.device == Target::Device::Cpu ? kHost : DLDevice{kDLCUDA, options.device};
  engine->code = load_code(engine->program, options.device);
  if (wrap_code) {
    engine->code = wrap_code(std::move(engine->code));
  }
  engine->allocator = options.allocator ? options.allocator : default_allocator(engine->device);
  engine->host_functions = find_host_functions(engine->program);
  engine->draw_seed = options.draw_seed;
  load_stores(*engine, weights, options.share != nullptr ? &options.share->state() : nullptr);
  return Engine(std::move(engine));
}

const Program& program_of(const Engine& engine) {
  return engine.state().program;
}

Engine Engine::load(const std::filesystem::path& path, const EngineOptions& options) {
  const EngineFile file(path);
  return make_engine(file.program(), [&](const std::string& name) { return file.weight(name); }, options);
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

Tensor Engine::weight(std::string_view name, Stream stream) const {
  return read_weight(*state_, weight_index(state_->program.signature, name), stream);
}

std::vector<std::string> Engine::buffer_names() const {
  std::vector<WeightSpec> buffers = state_->program.signature.weights;
  std::erase_if(buffers, [](const WeightSpec& spec) { return !spec.written; });
  return names_of(buffers);
}

void Engine::set_buffer(std::string_view name, const DLTensor& value, Stream stream) const {
  const size_t index = buffer_index(state_->program.signature, name);
  check_weight(state_->program.signature.weights[index], value);
  if (!same_device(value.device, device())) {
    fail("the value for '{}' is on {}, but this engine runs on {}. Move it there.", name,
         describe(value.device), describe(device()));
  }
  state_->code->copy(strided_copy(placement_of(*state_, index), value), stream);
}

void Engine::reset_buffer(std::string_view name, Stream stream) const {
  const size_t index = buffer_index(state_->program.signature, name);
  const std::span<std::byte> memory = footprint(placement_of(*state_, index));
  if (const auto initial = state_->initial_state.find(index); initial != state_->initial_state.end()) {
    state_->code->transfer(memory.data(), initial->second.data(), memory.size(), stream);
  } else {
    state_->code->fill_with_zeros(memory.data(), memory.size(), stream);
  }
}

void Engine::save(const std::filesystem::path& path) const {
  synchronize(device());
  write_engine_file(path, state_->program, [this](const std::string& name) { return weight(name); });
}

}  // namespace castiron
