#include "python/runner.h"

#include <memory>
#include <utility>

#include "base/error.h"
#include "runtime/engine.h"
#include "runtime/tensors.h"

namespace castiron::python {

Runner::Runner(Engine engine) : engine_(std::move(engine)), input_names_(engine_.input_names()) {
  using namespace nb::literals;
  const nb::module_ torch = nb::module_::import_("torch");
  const std::string device = describe(engine_.device());
  for (const TensorSpec& output : program_of(engine_).signature.outputs) {
    const nb::object dtype = torch.attr(std::string(name_of(output.dtype)).c_str());
    const nb::object prototype = torch.attr("empty")(0, "dtype"_a = dtype, "device"_a = device.c_str());
    output_makers_.emplace_back(prototype.attr("new_empty"));
  }
}

nb::list Runner::run(nb::handle inputs) {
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
