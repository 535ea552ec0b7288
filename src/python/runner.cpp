#include "python/runner.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "base/error.h"
#include "python/host_functions.h"
#include "runtime/device.h"
#include "runtime/inputs.h"
#include "runtime/weights.h"

namespace castiron::python {

Runner Runner::start(const Program& program, const WeightSource& weights, int gpu, const Runner* lender,
                     const StartOptions& options) {
  const DLDevice device = program.target.device == Target::Device::Cuda ? DLDevice{kDLCUDA, gpu} : kHost;
  const auto make = [&] {
    const nb::gil_scoped_release unlocked;
    return make_engine(program, weights,
                       {.device = gpu,
                        .allocator = torch_allocator(device),
                        .draw_seed = torch_seeds(device),
                        .share = lender != nullptr ? &lender->engine() : nullptr,
                        .weight_budget = options.weight_budget,
                        .check_indices = options.check_indices},
                       {.keeps_scratch = options.keeps_scratch});
  };
  return {make(), options};
}

Runner Runner::copy() const {
  synchronize(engine_.device());
  return start(program_of(engine_), weights_of(engine_), engine_.device().device_id, nullptr, options_);
}

Runner Runner::with_weight_budget(std::optional<size_t> budget) const {
  synchronize(engine_.device());
  const bool can_share =
      std::ranges::any_of(program_of(engine_).signature.weights, is_lasting_name, &WeightSpec::name);
  StartOptions options = options_;
  options.weight_budget = budget;
  return start(program_of(engine_), weights_of(engine_), engine_.device().device_id,
               can_share ? this : nullptr, options);
}

Runner::Runner(Engine engine, const StartOptions& options)
    : engine_(std::move(engine)), options_(options), input_names_(engine_.input_names()) {
  using namespace nb::literals;
  const nb::module_ torch = nb::module_::import_("torch");
  const std::string device = describe(engine_.device());
  for (const TensorSpec& output : program_of(engine_).signature.outputs) {
    const nb::object dtype = torch.attr(std::string(name_of(output.dtype)).c_str());
    const nb::object prototype = torch.attr("empty")(0, "dtype"_a = dtype, "device"_a = device.c_str());
    output_makers_.emplace_back(prototype.attr("new_empty"));
  }
}

std::vector<DLTensor> Runner::views_of(nb::handle inputs) const {
  CASTIRON_ASSERT(nb::len(inputs) == input_names_.size());
  std::vector<DLTensor> views;
  views.reserve(input_names_.size());
  for (const nb::handle input : inputs) {
    const std::string& name = input_names_[views.size()];
    views.push_back(borrow(input, "input", name));
    // DLPack would drop the flag, and with it the sign.
    if (nb::cast<bool>(input.attr("is_neg")())) {
      fail("input '{}' is a lazily negated view. Pass {}.resolve_neg().", name, name);
    }
    if (views.back().dtype.code == kDLComplex && nb::cast<bool>(input.attr("is_conj")())) {
      fail("input '{}' is a lazily conjugated view. Pass {}.resolve_conj().", name, name);
    }
  }
  return views;
}

bool Runner::accepts(nb::handle inputs) const {
  const Signature& signature = program_of(engine_).signature;
  try {
    const std::vector<DLTensor> views = views_of(inputs);
    check_input_types(signature, engine_.device(), views);
    check_input_layouts(signature, views, bind_sizes(signature, views));
    return true;
  } catch (const Error&) {
    return false;
  }
}

void Runner::release_scratch() {
  for (auto& [stream, pool] : idle_contexts_) {
    pool.clear();  // A call in progress refers to its pool, so that stays.
  }
}

nb::list Runner::run(nb::handle inputs) {
  const std::vector<DLTensor> views = views_of(inputs);
  Stream stream = current_stream(engine_.device());
  ContextPool& pool = idle_contexts_[stream];
  if (pool.empty()) {
    pool.push_back(std::make_unique<Context>(engine_.context()));
  }
  // The context goes back after a failure too, since the caller's captured graphs may use its memory.
  const auto give_back = [&pool](Context* context) { pool.emplace_back(context); };
  const std::unique_ptr<Context, decltype(give_back)> context(pool.back().release(), give_back);
  pool.pop_back();

  nb::list outputs;
  {
    const nb::gil_scoped_release unlocked;
    context->run_into(
        views, [&](int index, std::span<const int64_t> shape) { return add_output(outputs, index, shape); },
        stream);
  }
  return outputs;
}

void* Runner::add_output(nb::list& outputs, int index, std::span<const int64_t> shape) const {
  const nb::gil_scoped_acquire locked;
  nb::list sizes;
  for (const int64_t size : shape) {
    sizes.append(size);
  }
  try {
    const nb::object output = output_makers_[index](sizes);
    outputs.append(output);
    return first_element(borrow(output, "output", program_of(engine_).signature.outputs[index].name));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_RuntimeError)) {
      throw;
    }
    fail("cannot allocate an output of shape {}: {}", describe(shape), nb::str(error.value()).c_str());
  }
}

}  // namespace castiron::python
