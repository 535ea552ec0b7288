#pragma once

#include <castiron/tensor.h>

#include <filesystem>

namespace castiron::cli {

/// Reads NumPy's format, versions 1 to 3, in either byte order, and in C or Fortran order. The
/// result may be a read-only view of the mapped file.
Tensor read_npy(const std::filesystem::path& path);

}  // namespace castiron::cli
