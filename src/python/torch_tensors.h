// PyTorch's tensors, allocator and streams, through DLPack's C exchange table. That costs a few nanoseconds a
// tensor and needs nothing of libtorch at build time. All but the allocator need the GIL.
#pragma once

#include <castiron/engine.h>
#include <nanobind/nanobind.h>

#include <string_view>

namespace castiron::python {

namespace nb = nanobind;

/// Finds the table. Called once, when the extension is imported.
void connect_to_torch();

/// Describes `tensor`, which the caller keeps alive. Errors speak of it as `role` `name`: "input 'x'".
DLTensor borrow(nb::handle tensor, std::string_view role, std::string_view name);

/// The same, sharing ownership of its memory.
Tensor share(nb::handle tensor, std::string_view role, std::string_view name);

/// A torch.Tensor over the memory of `tensor`.
nb::object to_torch(Tensor tensor);

Stream current_stream(DLDevice device);

/// Memory from PyTorch's own allocator, which orders reuse by the calling thread's current stream.
Allocator torch_allocator(DLDevice device);

}  // namespace castiron::python
