#pragma once

#include <functional>
#include <string>

#include "base/expr.h"

namespace castiron {

/// Prints the sums and products, which read the same in Python and C++, and leaves the atoms to `print_atom`.
std::string print_polynomial(const Expr& expr, const std::function<std::string(const Atom&)>& print_atom);

}  // namespace castiron
