// Instantiates src/cuda/kernels/matmul_sm90.cuh for a matmul or a convolution.
#pragma once

#include "codegen/generator.h"
#include "cuda/compiler/matmul_tiling.h"

namespace castiron::cuda {

GeneratedStep generate_tiled(const Group& group, const Schedule& schedule, const MatmulTiling& tiling);

}  // namespace castiron::cuda
