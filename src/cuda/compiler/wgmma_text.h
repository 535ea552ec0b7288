// Statements that issue one wgmma, 16 deep, into `float sums[columns / 2]`. Inline PTX cannot take an array,
// so each width needs its own text.
#pragma once

#include <string>

#include "base/dtype.h"

namespace castiron::cuda {

/// `a` and `b` are descriptors of tiles whose rows are summed along. Unless `accumulate`, the sums start at
/// 0. A transposed tile, which must be of a half type, has its columns summed along instead.
std::string wgmma_of_tiles(DType dtype, int columns, bool transposes_a = false, bool transposes_b = false);

/// `a` is four registers of fragments, and `b` the descriptor of a tile whose columns are summed along.
std::string wgmma_of_fragments(DType dtype, int columns);

}  // namespace castiron::cuda
