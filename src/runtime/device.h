// Devices, for callers that do not link CUDA. A GPU's back end is loaded when one is first named.
#pragma once

#include <castiron/engine.h>

#include <string>

#include "runtime/tensors.h"

namespace castiron {

class CopyQueue;

/// "sm_90", say. Throws, naming what is missing, if there is no such GPU, no driver or no CUDA back end.
std::string cuda_architecture(int device);

/// The C++ heap, or cudaMalloc.
Allocator default_allocator(DLDevice device);

/// Host memory that `device` can read and write.
Allocator pinned_allocator(DLDevice device);

/// Asks for host memory that has not been touched yet to come in huge pages. Filling it then takes a fraction
/// of the time, most of which is spent on page faults.
void prefer_huge_pages(std::span<std::byte> memory);

/// The host's own queue makes each copy at once.
std::unique_ptr<CopyQueue> make_copy_queue(DLDevice device);

/// Dense memory on `device`, from its default allocator.
Tensor empty_tensor(DLDevice device, DType dtype, std::span<const int64_t> shape);

/// `tensor` itself if it is dense and on `device`, and otherwise a finished dense copy there. A GPU tensor is
/// read in the order of the default stream.
Tensor dense_on(DLDevice device, const Tensor& tensor);

/// Waits for all work on `device`, and throws if any of it failed.
void synchronize(DLDevice device);

}  // namespace castiron
