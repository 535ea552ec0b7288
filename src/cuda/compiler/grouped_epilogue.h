// The epilogue of a grouped matmul: see plan/grouped_epilogues.h.
#pragma once

#include <optional>
#include <string>

#include "cuda/compiler/matmul_epilogue.h"

namespace castiron::cuda {

struct GroupedEpilogue {
  /// Where the stores to one buffer are also summed by bands. Both are positions in the body's buffers.
  struct Bands {
    int summed;
    int sums;
    Expr width;
  };

  Body body;  ///< All the members' stores, for one chunk.
  int lanes = 1;
  std::optional<Bands> bands = {};
};

/// For a kernel whose chunks have so many `columns`.
GroupedEpilogue lower_grouped_epilogue(const Group& group, const Schedule& schedule, int columns);

/// Defines `epilogue`. The printer is its body's, and `operands` is the matmul's dtype.
std::string print_grouped_epilogue(const GroupedEpilogue& epilogue, BodyPrinter& printer, DType operands);

}  // namespace castiron::cuda
