// An estimate of how an access moves through memory. It only ever steers choices.
#pragma once

#include <cstdint>
#include <span>

#include "base/expr.h"

namespace castiron::ir {

/// How far `position` moves when `variable` goes up by one, in the middle of every variable's range. Jumps
/// from the end of one line to the start of the next do not count.
int64_t typical_step(const Expr& position, int variable, std::span<const int64_t> sizes);

}  // namespace castiron::ir
