// Chooses the weights that a matmul fetches into L2 for those after it.
#pragma once

#include <string>

#include "cuda/compiler/kernel_text.h"

namespace castiron::cuda {

/// Adds the parameters of a LaterWeights (src/cuda/kernels/matmul_prefetch.cuh), and returns its initialiser.
std::string add_later_weights(KernelFrame& frame, const Group& group, const Schedule& schedule);

}  // namespace castiron::cuda
