// Operators that an engine does not compile, but calls back into the program that runs it.
#pragma once

#include <castiron/tensor.h>

#include <complex>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace castiron {

/// An argument or a result. `std::monostate` is None.
struct HostValue {
  using List = std::vector<HostValue>;

  std::variant<std::monostate, Tensor, bool, int64_t, double, std::complex<double>, std::string, DLDataType,
               DLDevice, List>
      value;
};

struct HostArgument {
  std::string_view name;
  HostValue value;
};

struct HostCall {
  /// By their names in the operator's schema, and in its order. Those left at their default may be absent.
  /// Tensors are dense and on the engine's device. Only those that the schema marks may be written.
  std::vector<HostArgument> arguments;
  /// The arguments are ready in the order of this stream, and the results must be.
  Stream stream = nullptr;
  /// Dense memory for a result, on the engine's device.
  std::function<Tensor(DLDataType dtype, std::span<const int64_t> shape)> allocate;

  /// Throws Error if there is no such argument.
  const HostValue& operator[](std::string_view name) const;
};

/// Returns the operator's results in order, with the elements of a list spread out. Tensors may have any
/// strides. What it throws passes through `Context::run`.
using HostFunction = std::function<std::vector<HostValue>(const HostCall& call)>;

/// Serves the operator `name`, such as "mylib.scale.default", in the engines that are loaded from now on.
void register_host_function(std::string_view name, HostFunction function);

}  // namespace castiron
