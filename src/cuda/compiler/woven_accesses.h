// Finds two loads, or two stores, that together fill a vector of twice a chunk's lanes. Gates and their
// partners do, where they alternate in short runs.
#pragma once

#include <array>
#include <vector>

#include "codegen/body.h"

namespace castiron::cuda {

struct Woven {
  std::array<int, 2> accesses;
  Expr start;  ///< Of the vector, which is aligned.
};

std::vector<Woven> woven_accesses(const Body& body, int lanes);

/// `index` where one variable has the given value.
Expr with_variable(const Expr& index, int variable, int64_t value);

}  // namespace castiron::cuda
