// Host calls and seeds, served by Python.
#pragma once

#include <castiron/engine.h>
#include <nanobind/nanobind.h>

#include <string>

namespace castiron::python {

namespace nb = nanobind;

/// Serves the operator `name` by `function`, which takes a dict of the arguments and returns a flat list.
void register_python_function(const std::string& name, const nb::callable& function);

/// Seeds from PyTorch's default generator on `device`, so that they follow torch.manual_seed, and are drawn
/// anew when a captured graph is replayed.
std::function<Tensor(Stream)> torch_seeds(DLDevice device);

}  // namespace castiron::python
