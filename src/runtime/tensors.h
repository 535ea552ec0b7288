// DLPack tensors in the runtime's own terms.
#pragma once

#include <castiron/tensor.h>

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/host_tensor.h"

namespace castiron {

constexpr DLDevice kHost{kDLCPU, 0};

/// Lends the weight with this name in Signature::weights, with any strides, on the host or on a GPU. Work
/// that writes it must have finished. The runtime asks for one at a time and drops each before the next. An
/// empty result leaves the weight for a refit to supply.
using WeightSource = std::function<std::optional<Tensor>(const std::string& name)>;

DLDataType to_dlpack(DType dtype);
/// Empty for a type that Castiron lacks.
std::optional<DType> from_dlpack(DLDataType dtype);

/// As PyTorch prints them: "float16", "cuda:0", "[2, 3]".
std::string describe(DLDataType dtype);
std::string describe(DLDevice device);
std::string describe(std::span<const int64_t> sizes);

/// Pinned memory counts as the host's, and managed memory as its GPU's.
DLDevice owning_device(DLDevice device);
bool same_device(DLDevice a, DLDevice b);

std::byte* first_element(const DLTensor& tensor);
std::span<const int64_t> shape_of(const DLTensor& tensor);
std::vector<int64_t> strides_of(const DLTensor& tensor);
std::vector<int64_t> row_major_strides(std::span<const int64_t> shape);
int64_t count_elements(std::span<const int64_t> shape);
/// The size of the elements themselves, whatever the strides.
size_t dense_bytes(const DLTensor& tensor);
bool is_dense(const DLTensor& tensor);

/// The addresses from a tensor's lowest element to the end of its highest.
std::span<std::byte> footprint(const DLTensor& tensor);

/// A view of `data` that points into `shape` and `strides`. No strides mean dense.
DLTensor borrow(const void* data, DLDevice device, DLDataType dtype, std::span<const int64_t> shape,
                std::span<const int64_t> strides = {});
/// A dense tensor at the start of `memory`.
Tensor dense_tensor(std::shared_ptr<const void> memory, DLDevice device, DType dtype,
                    std::span<const int64_t> shape);
Tensor to_tensor(const HostTensor& tensor);

}  // namespace castiron
