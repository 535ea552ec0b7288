// Ranges of expressions, proofs of inequalities, and the operations that rest on them: min, max and
// comparisons.
#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/expr.h"

namespace castiron {
namespace {

bool is_infinite(int64_t bound) {
  return bound == Range::kLowest || bound == Range::kHighest;
}

int64_t multiply_bounds(int64_t a, int64_t b) {
  int64_t product = 0;
  if (a == 0 || b == 0) {
    return 0;
  }
  if (is_infinite(a) || is_infinite(b) || __builtin_mul_overflow(a, b, &product)) {
    return (a < 0) == (b < 0) ? Range::kHighest : Range::kLowest;
  }
  return product;
}

int64_t add_bounds(int64_t a, int64_t b, int64_t unbounded) {
  int64_t sum = 0;
  return a == unbounded || b == unbounded || __builtin_add_overflow(a, b, &sum) ? unbounded : sum;
}

Range multiply_ranges(Range a, Range b) {
  const std::array corners{multiply_bounds(a.lower, b.lower), multiply_bounds(a.lower, b.upper),
                           multiply_bounds(a.upper, b.lower), multiply_bounds(a.upper, b.upper)};
  return {std::ranges::min(corners), std::ranges::max(corners)};
}

// The atom to eliminate next. Compound atoms may hold variables, and a variable's extent holds sizes, so this
// order never brings back a kind that is already gone.
const Atom* outermost_atom(const Expr& expr) {
  const Atom* outermost = nullptr;
  for (const Term& term : expr.terms()) {
    for (const Atom& atom : term.factors) {
      if (outermost == nullptr || atom.kind > outermost->kind) {
        outermost = &atom;
      }
    }
  }
  return outermost;
}

// Replaces one atom after another by the bound at which the expression is least.
bool prove_non_negative(const Expr& expr, int& budget) {
  const Range range = range_of(expr);
  if (range.lower >= 0 || range.upper < 0 || --budget < 0) {
    return range.lower >= 0;
  }

  const Atom& atom = *outermost_atom(expr);
  const LinearForm form = linear_form(expr, atom);
  const auto holds_at = [&](const Expr& value) {
    return prove_non_negative(form.coefficient * value + form.rest, budget);
  };
  const auto holds_at_bound = [&](int64_t bound) { return !is_infinite(bound) && holds_at(bound); };
  const bool rising = prove_non_negative(form.coefficient, budget);
  const bool falling = !rising && prove_non_negative(-form.coefficient, budget);
  const auto holds_between = [&](const Expr& first, const Expr& last) {
    return (falling || holds_at(first)) && (rising || holds_at(last));
  };
  const auto holds_over_range = [&] {
    return (falling || holds_at_bound(atom.range.lower)) && (rising || holds_at_bound(atom.range.upper));
  };

  switch (atom.kind) {
    case Atom::Kind::Size: return holds_over_range();
    case Atom::Kind::Variable: return holds_between(0, atom.left - 1);
    case Atom::Kind::Mod: return atom.range.lower >= 0 && holds_between(0, atom.right - 1);
    case Atom::Kind::FloorDiv: {
      // With q = x // d: x - d + 1 <= q * d <= x, and an integer is non-negative once it exceeds -1.
      const Expr& divisor = atom.right;
      if ((rising || falling) && range_of(divisor).lower >= 0) {
        const Expr multiple = rising ? atom.left - divisor + 1 : atom.left;
        if (prove_non_negative(form.coefficient * multiple + form.rest * divisor + divisor - 1, budget)) {
          return true;
        }
      }
      return holds_over_range();
    }
    case Atom::Kind::Min:
    case Atom::Kind::Max: {
      const bool either_suffices = atom.kind == Atom::Kind::Min ? falling : rising;
      if (either_suffices) {
        return holds_at(atom.left) || holds_at(atom.right);
      }
      return holds_at(atom.left) && holds_at(atom.right);
    }
  }
  return false;
}

bool prove_gap(const Expr& a, const Expr& b, int64_t gap) {
  constexpr int kProofSteps = 48;
  int budget = kProofSteps;
  try {
    return prove_non_negative(b - a - gap, budget);
  } catch (const Error&) {
    return false;  // A step of the proof overflowed.
  }
}

Expr extremum(Atom::Kind kind, const Expr& a, const Expr& b) {
  const bool smaller = kind == Atom::Kind::Min;
  if (provably_less_equal(a, b)) {
    return smaller ? a : b;
  }
  if (provably_less_equal(b, a)) {
    return smaller ? b : a;
  }
  const auto pick = [&](int64_t x, int64_t y) { return smaller ? std::min(x, y) : std::max(x, y); };
  const Range first = range_of(a);
  const Range second = range_of(b);
  const Range range{pick(first.lower, second.lower), pick(first.upper, second.upper)};
  return to_expr(Atom{kind, 0, std::min(a, b), std::max(a, b), range});
}

}  // namespace

Range range_of(const Expr& expr) {
  Range total{expr.offset(), expr.offset()};
  for (const Term& term : expr.terms()) {
    Range product{term.coefficient, term.coefficient};
    for (const Atom& atom : term.factors) {
      product = multiply_ranges(product, atom.range);
    }
    total = {add_bounds(total.lower, product.lower, Range::kLowest),
             add_bounds(total.upper, product.upper, Range::kHighest)};
  }
  return total;
}

bool provably_less_equal(const Expr& a, const Expr& b) {
  if (a.constant() && b.constant()) {
    return a.offset() <= b.offset();
  }
  return range_of(a).upper <= range_of(b).lower || prove_gap(a, b, 0);
}

bool provably_less(const Expr& a, const Expr& b) {
  if (a.constant() && b.constant()) {
    return a.offset() < b.offset();
  }
  return range_of(a).upper < range_of(b).lower || prove_gap(a, b, 1);
}

Expr min(const Expr& a, const Expr& b) {
  return extremum(Atom::Kind::Min, a, b);
}

Expr max(const Expr& a, const Expr& b) {
  return extremum(Atom::Kind::Max, a, b);
}

Expr is_less(const Expr& a, const Expr& b) {
  if (provably_less(a, b)) {
    return 1;
  }
  if (provably_less_equal(b, a)) {
    return 0;
  }
  return min(max(b - a, 0), 1);
}

Expr is_equal(const Expr& a, const Expr& b) {
  return 1 - max(is_less(a, b), is_less(b, a));
}

}  // namespace castiron
