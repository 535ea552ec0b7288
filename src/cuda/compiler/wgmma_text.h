// Statements that issue one wgmma, 16 deep, into `float sums[columns / 2]`. Inline PTX cannot take an array,
// so each width needs its own text.
#pragma once

#include <string>

#include "base/dtype.h"

namespace castiron::cuda {

/// `a` and `b` are descriptors of tiles whose rows are summed along. Unless `accumulate`, the sums start at
/// 0.
std::string wgmma_of_tiles(DType dtype, int columns);

/// `a` is four registers of fragments, and `b` the descriptor of a tile whose columns are summed along.
std::string wgmma_of_fragments(DType dtype, int columns);

}  // namespace castiron::cuda
