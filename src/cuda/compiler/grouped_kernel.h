// Instantiates src/cuda/kernels/grouped_matmul_sm90.cuh, or else grouped_matmul.cuh.
#pragma once

#include "codegen/generator.h"

namespace castiron::cuda {

GeneratedStep generate_grouped_matmul(const Group& group, const Schedule& schedule, bool tuned);

}  // namespace castiron::cuda
