#pragma once

#include <castiron/tensor.h>

#include <filesystem>

namespace castiron::cli {

/// Reads NumPy's format, versions 1 to 3, little-endian, in C or Fortran order.
Tensor read_npy(const std::filesystem::path& path);

}  // namespace castiron::cli
