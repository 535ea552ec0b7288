// Chooses the tiles of a grouped matmul. All choices give the same bits.
#pragma once

#include <optional>

#include "codegen/body.h"
#include "cuda/compiler/grouped_problem.h"

namespace castiron::cuda {

/// For grouped_matmul_sm90.cuh, if that can run the problem.
std::optional<MatmulTiling> tuned_tiling(const GroupedProblem& problem, const Body& epilogue,
                                         const Schedule& schedule, bool has_short_groups);

/// For grouped_matmul.cuh.
MatmulTiling portable_tiling(const GroupedProblem& problem);

}  // namespace castiron::cuda
