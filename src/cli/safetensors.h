#pragma once

#include <castiron/tensor.h>

#include <filesystem>
#include <map>
#include <string>

namespace castiron::cli {

using NamedTensors = std::map<std::string, Tensor>;

NamedTensors read_safetensors(const std::filesystem::path& path);

/// The tensors are dense and on the host. The file appears whole or not at all.
void write_safetensors(const std::filesystem::path& path, const NamedTensors& tensors);

}  // namespace castiron::cli
