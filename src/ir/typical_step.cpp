#include "ir/typical_step.h"

#include <algorithm>
#include <cstdlib>

namespace castiron::ir {

int64_t typical_step(const Expr& position, int variable, std::span<const int64_t> sizes) {
  const auto at = [&](int64_t distance) {
    const auto value_of = [&](const Atom& symbol) -> std::optional<Expr> {
      if (symbol.kind == Atom::Kind::Size) {
        return std::max<int64_t>(sizes[symbol.id], 1);  // A size of zero might be a divisor.
      }
      return evaluate(symbol.left, sizes) / 2 + (symbol.id == variable ? distance : 0);
    };
    return substitute(position, value_of).offset();
  };
  return std::min(std::abs(at(1) - at(0)), std::abs(at(0) - at(-1)));
}

}  // namespace castiron::ir
