// Chooses the tiles of the sm_90 matmul from a cost formula. Nothing is timed, so the choice is repeatable.
#pragma once

#include "cuda/compiler/matmul_tiling.h"

namespace castiron::cuda {

MatmulTiling choose_tiling(const MatmulProblem& problem);

/// See Capabilities::matmul_splits.
int choose_splits(const ir::Value& matmul, std::span<const int64_t> sizes, bool summed_for_free);

}  // namespace castiron::cuda
