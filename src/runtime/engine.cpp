#include "runtime/engine.h"

#include <utility>

#include "base/error.h"
#include "runtime/device.h"
#include "runtime/engine_file.h"
#include "runtime/engine_state.h"
#include "runtime/sizes.h"
#include "runtime/weights.h"

namespace castiron {
namespace {

/// Loading works on the default stream.
constexpr Stream kLoadStream = nullptr;

/// Zeroed, so that padding between and within weights reads the same after every load.
Store make_store(const EngineState& engine, std::span<const int64_t> buffer_bytes) {
  const BufferLayout layout = lay_out(buffer_bytes);
  Store store{.memory = allocate(engine.allocator, layout.bytes, kLoadStream), .buffers = {}};
  engine.code->fill_with_zeros(store.memory.get(), layout.bytes, kLoadStream);
  for (const int64_t offset : layout.offsets) {
    store.buffers.push_back(store.memory.get() + offset);
  }
  return store;
}

/// Where weight `index` is kept.
Tensor placement_of(const EngineState& engine, size_t index) {
  const BoundView view = bind_view(engine.program.placements.at(index), {});
  const Store& store = view.buffer.space == Space::State ? engine.state : engine.weights;
  const std::byte* first = store.buffers.at(view.buffer.index) + view.byte_offset;
  return {borrow(first, engine.device, to_dlpack(view.dtype), view.shape, view.strides), store.memory};
}

/// The dense tensor `original`, with its axes split as those of `placement` are.
DLTensor with_shape_of(const Tensor& placement, const Tensor& original) {
  CASTIRON_ASSERT(dense_bytes(placement) == dense_bytes(original));
  return borrow(original.data(), original.device(), original.dtype(), placement.shape());
}

void store_weights(const EngineState& engine, const WeightSource& source) {
  const std::vector<WeightSpec>& specs = engine.program.signature.weights;
  for (size_t i = 0; i < specs.size(); ++i) {
    const Tensor original = fetch_weight(source, specs[i], engine.device);
    const Tensor placement = placement_of(engine, i);
    engine.code->copy(strided_copy(placement, with_shape_of(placement, original)), kLoadStream);
    synchronize(engine.device);  // The loan of `original` ends here.
  }

  Arena scratch;
  ReadyPlan prepare(engine, engine.program.prepare, {});
  prepare.run({}, {}, scratch, kLoadStream);
  synchronize(engine.device);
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

Engine make_engine(Program program, const WeightSource& weights, const EngineOptions& options) {
  auto engine = std::make_shared<EngineState>();
  engine->program = std::move(program);
  engine->device =
      engine->program.target.device == Target::Device::Cpu ? kHost : DLDevice{kDLCUDA, options.device};
  engine->code = load_code(engine->program, options.device);
  engine->allocator = options.allocator ? options.allocator : default_allocator(engine->device);
  engine->weights = make_store(*engine, engine->program.weight_bytes);
  engine->state = make_store(*engine, engine->program.state_bytes);
  store_weights(*engine, weights);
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
  const size_t index = weight_index(state_->program.signature, name);
  const WeightSpec& spec = state_->program.signature.weights[index];
  Tensor original =
      allocate_tensor(state_->allocator, device(), spec.dtype, evaluate_each(spec.shape, {}), stream);
  const Tensor placement = placement_of(*state_, index);
  state_->code->copy(strided_copy(with_shape_of(placement, original), placement), stream);
  return original;
}

void Engine::save(const std::filesystem::path& path) const {
  synchronize(device());
  write_engine_file(path, state_->program, [this](const std::string& name) { return weight(name); });
}

}  // namespace castiron
