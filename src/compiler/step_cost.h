// The least that a step must do, for judging how fast it ran.
#pragma once

#include "plan/fusion.h"

namespace castiron {

/// Each operand read once, and the result written once.
Expr bytes_moved(const Group& group);

/// The multiplications and additions of a matmul, convolution or attention. Other work counts as none.
Expr operations_done(const Group& group);

}  // namespace castiron
