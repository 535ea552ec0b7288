// Instantiates src/cuda/kernels/grouped_expanding_sm90.cuh, for a matmul of block-scaled operands.
#pragma once

#include "cuda/compiler/grouped_problem.h"
#include "cuda/compiler/kernel_text.h"

namespace castiron::cuda {

/// Its statements define `a`, `b` and `origins`.
KernelFrame expanding_frame(const ir::Value& product, const GroupedProblem& problem, const Schedule& schedule,
                            BodyPrinter& printer);

}  // namespace castiron::cuda
