// Chooses the tiles of the sm_90 matmul from a cost formula. Nothing is timed, so the choice is repeatable.
#pragma once

#include "cuda/compiler/matmul_tiling.h"

namespace castiron::cuda {

/// A tiling for each of `problems`, which are one matmul at rising sizes. Each distinct one is a kernel to
/// compile, so they are as few as will come near the best at every size.
std::vector<MatmulTiling> choose_tilings(std::span<const MatmulProblem> problems);

/// See Capabilities::matmul_splits.
int choose_splits(const ir::Value& matmul, std::span<const int64_t> sizes, bool summed_for_free);

}  // namespace castiron::cuda
