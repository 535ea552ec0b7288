// What a matmul does for the steps around it. Both are arguments, so that equal layers still share one
// kernel.
#pragma once

#include <string>

#include "cuda/compiler/kernel_text.h"

namespace castiron::cuda {

/// Adds the parameters of a NextWeight (src/cuda/kernels/matmul_prefetch.cuh), and returns its initialiser.
std::string add_next_weight(KernelFrame& frame, const Group& group, const Schedule& schedule);

/// Whether to take the tiles last first. A step that starts where the one before it ended finds its input in
/// L2.
bool runs_backwards(const Group& group, const Schedule& schedule);

/// Like add_next_weight, for a matmul of few rows. A short weight has arrived before its kernel may start,
/// which leaves DRAM idle: so that kernel fetches a share of the next long one.
std::string add_next_long_weight(KernelFrame& frame, const Group& group, const Schedule& schedule);

}  // namespace castiron::cuda
