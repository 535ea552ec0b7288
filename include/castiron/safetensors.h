// Files of named tensors, in Hugging Face's safetensors format.
#pragma once

#include <castiron/tensor.h>

#include <filesystem>

namespace castiron {

/// The tensors are read-only views of the mapped file, on the host.
NamedTensors read_safetensors(const std::filesystem::path& path);

/// The tensors may be on any device, with any strides. The file appears whole or not at all.
void write_safetensors(const std::filesystem::path& path, const NamedTensors& tensors);

}  // namespace castiron
