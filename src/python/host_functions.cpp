#include "python/host_functions.h"

#include <nanobind/stl/complex.h>
#include <nanobind/stl/string.h>

#include <memory>

#include "base/overloaded.h"
#include "python/torch_tensors.h"
#include "runtime/tensors.h"

namespace castiron::python {
namespace {

nb::module_ torch() {
  return nb::module_::import_("torch");
}

nb::object to_python(const HostValue& value) {
  const auto convert = Overloaded{
      [](std::monostate) -> nb::object { return nb::none(); },
      [](const Tensor& tensor) -> nb::object { return to_torch(tensor); },
      [](DLDataType dtype) -> nb::object { return torch().attr(describe(dtype).c_str()); },
      [](DLDevice device) -> nb::object { return torch().attr("device")(describe(device)); },
      [](const HostValue::List& elements) -> nb::object {
        nb::list list;
        for (const HostValue& element : elements) {
          list.append(to_python(element));
        }
        return list;
      },
      [](const auto& plain) -> nb::object { return nb::cast(plain); },
  };
  return std::visit(convert, value.value);
}

HostValue from_python(nb::handle result, const std::string& name) {
  if (result.is_none()) {
    return {};
  }
  if (nb::isinstance<nb::bool_>(result)) {
    return {nb::cast<bool>(result)};
  }
  if (nb::isinstance<nb::int_>(result)) {
    return {nb::cast<int64_t>(result)};
  }
  if (nb::isinstance<nb::float_>(result)) {
    return {nb::cast<double>(result)};
  }
  return {share(result, "a result of", name)};
}

/// A reference that may be copied and dropped without the GIL.
std::shared_ptr<nb::object> held(const nb::object& object) {
  return {new nb::object(object), [](nb::object* owned) {
            const nb::gil_scoped_acquire locked;
            delete owned;
          }};
}

}  // namespace

void register_python_function(const std::string& name, const nb::callable& function) {
  register_host_function(name, [name, function = held(function)](const HostCall& call) {
    const nb::gil_scoped_acquire locked;
    nb::dict arguments;
    for (const HostArgument& argument : call.arguments) {
      arguments[nb::str(argument.name.data(), argument.name.size())] = to_python(argument.value);
    }
    std::vector<HostValue> results;
    const nb::object returned = (*function)(arguments);
    for (const nb::handle result : returned) {
      results.push_back(from_python(result, name));
    }
    return results;
  });
}

std::function<Tensor(Stream)> torch_seeds(DLDevice device) {
  return [device](Stream /*stream*/) {
    using namespace nb::literals;
    const nb::gil_scoped_acquire locked;
    const nb::object seed =
        torch().attr("empty")(nb::tuple(), "dtype"_a = torch().attr("int64"), "device"_a = describe(device));
    return share(seed.attr("random_")(), "the", "seed");
  };
}

}  // namespace castiron::python
