// Convolutions in narrow groups, for src/cuda/kernels/direct_convolution.cuh. They run on every GPU.
#pragma once

#include "codegen/generator.h"

namespace castiron::cuda {

bool suits_direct_convolution(const ir::Value& convolution);

GeneratedStep generate_direct_convolution(const Group& group, const Schedule& schedule);

}  // namespace castiron::cuda
