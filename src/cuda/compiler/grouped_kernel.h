// Instantiates a kernel of src/cuda/kernels for a grouped matmul. The inputs that `fit_grouped_matmuls` gave
// it say which: grouped_expanding_sm90.cuh, grouped_matmul_sm90.cuh, or else grouped_matmul.cuh.
#pragma once

#include "codegen/generator.h"

namespace castiron::cuda {

GeneratedStep generate_grouped_matmul(const Group& group, const Schedule& schedule);

}  // namespace castiron::cuda
