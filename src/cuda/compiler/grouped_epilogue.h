// The epilogue of a grouped matmul: see plan/grouped_epilogues.h.
#pragma once

#include <string>

#include "cuda/compiler/matmul_epilogue.h"

namespace castiron::cuda {

/// All the members' stores, for one chunk of `lanes` columns.
Body lower_grouped_epilogue(const Group& group, const Schedule& schedule, int lanes);

/// Defines `epilogue`. `operands` is the matmul's dtype.
std::string print_grouped_epilogue(BodyPrinter& printer, int lanes, DType operands);

}  // namespace castiron::cuda
