// What the plain and the grouped matmul share of setting up src/cuda/kernels/matmul_sm90.cuh.
#pragma once

#include <fmt/core.h>

#include <string>

#include "cuda/compiler/matmul_tiling.h"
#include "runtime/program.h"

namespace castiron::cuda {

// Members of a Config.

std::string constant_line(std::string_view name, const auto& value) {
  return fmt::format("static constexpr auto {} = {};\n", name, value);
}

std::string tiling_constants(const MatmulTiling& tiling);

std::string multiply_function(DType dtype, const MatmulTiling& tiling, bool transposes_a = false,
                              bool transposes_b = false);

/// For b[matrices, n, k], which is contiguous along k.
TensorMap map_of_columns(View b, const MatmulTiling& tiling, int parts);

}  // namespace castiron::cuda
