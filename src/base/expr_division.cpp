// Floor division and remainder, simplified so that reshapes leave as little index arithmetic as possible.
#include <algorithm>
#include <iterator>
#include <numeric>

#include "base/error.h"
#include "base/expr.h"

namespace castiron {
namespace {

struct Division {
  Expr quotient;
  Expr remainder;
};

int64_t floor_quotient(int64_t a, int64_t b) {
  if (b == -1) {
    return (-Expr(a)).offset();
  }
  const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
  return a / b - (rounded_up ? 1 : 0);
}

Term leading_term(const Expr& expr) {
  if (expr.constant()) {
    return {{}, expr.offset()};
  }
  return *std::ranges::max_element(expr.terms(), {}, [](const Term& term) { return term.factors.size(); });
}

std::optional<Term> divide_term(const Term& term, const Term& divisor) {
  if (term.coefficient % divisor.coefficient != 0 || !std::ranges::includes(term.factors, divisor.factors)) {
    return std::nullopt;
  }
  Term quotient{{}, term.coefficient / divisor.coefficient};
  std::ranges::set_difference(term.factors, divisor.factors, std::back_inserter(quotient.factors));
  return quotient;
}

// Moves the evident multiples of `b` into the quotient: a == quotient * b + remainder.
Division take_multiples(const Expr& a, const Expr& b) {
  Division division{0, a};
  const Term leading = leading_term(b);
  for (const Term& term : a.terms()) {
    if (const std::optional<Term> factor = divide_term(term, leading)) {
      const Expr remainder = division.remainder - to_expr(*factor) * b;
      if (remainder.terms().size() < division.remainder.terms().size()) {
        division = {division.quotient + to_expr(*factor), remainder};
      }
    }
  }
  if (b.constant()) {
    const int64_t whole = floor_quotient(a.offset(), b.offset());
    division = {division.quotient + whole, division.remainder - b * whole};
  }
  return division;
}

// The division's result, if the range of what is left over decides it.
std::optional<Division> settle(const Division& division, const Expr& b) {
  for (const int64_t carry : {0, -1, 1}) {
    const Expr remainder = division.remainder - b * carry;
    if (provably_less_equal(0, remainder) && provably_less(remainder, b)) {
      return Division{division.quotient + carry, remainder};
    }
  }
  return std::nullopt;
}

// a == high * unit + low and b == units * unit, with 0 <= low < unit: `low` cannot affect the quotient.
struct Digits {
  Expr high;
  Expr low;
  Expr unit;
  Expr units;
};

std::optional<Digits> split_digits(const Expr& a, const Expr& b) {
  const Term divisor = leading_term(b);
  for (const Term& term : a.terms()) {
    Term common{{}, std::gcd(term.coefficient, divisor.coefficient)};
    std::ranges::set_intersection(term.factors, divisor.factors, std::back_inserter(common.factors));
    const Expr unit = to_expr(common);
    if (unit == 1 || range_of(unit).lower < 0) {
      continue;
    }
    const Division units = take_multiples(b, unit);
    const std::optional<Division> digits = settle(take_multiples(a, unit), unit);
    if (units.remainder == 0 && digits) {
      return Digits{digits->quotient, digits->remainder, unit, units.quotient};
    }
  }
  return std::nullopt;
}

Range quotient_range(Range a, Range b) {
  const int64_t least_divisor = std::max<int64_t>(b.lower, 1);
  const int64_t greatest_divisor = std::max<int64_t>(b.upper, 1);
  Range range;
  if (a.lower != Range::kLowest) {
    range.lower = floor_quotient(a.lower, a.lower < 0 ? least_divisor : greatest_divisor);
  }
  if (a.upper != Range::kHighest) {
    range.upper = floor_quotient(a.upper, a.upper < 0 ? greatest_divisor : least_divisor);
  }
  return range;
}

bool has_kind(const Atom* atom, Atom::Kind kind) {
  return atom != nullptr && atom->kind == kind && range_of(atom->right).lower >= 0;
}

// `b` is positive, and `a` holds no evident multiple of it.
Expr reduced_quotient(const Expr& a, const Expr& b) {
  if (const std::optional<Digits> digits = split_digits(a, b)) {
    return floor_div(digits->high, digits->units);
  }
  const Atom* inner = a.atom();
  if (has_kind(inner, Atom::Kind::FloorDiv)) {
    return floor_div(inner->left, inner->right * b);
  }
  if (has_kind(inner, Atom::Kind::Mod) && provably_divisible(inner->right, b)) {
    return mod(floor_div(inner->left, b), floor_div(inner->right, b));
  }
  return to_expr(Atom{Atom::Kind::FloorDiv, 0, a, b, quotient_range(range_of(a), range_of(b))});
}

Expr reduced_remainder(const Expr& a, const Expr& b) {
  if (const std::optional<Digits> digits = split_digits(a, b)) {
    return mod(digits->high, digits->units) * digits->unit + digits->low;
  }
  const Atom* inner = a.atom();
  if (has_kind(inner, Atom::Kind::Mod) && provably_divisible(inner->right, b)) {
    return mod(inner->left, b);
  }
  const int64_t greatest = range_of(b).upper;
  return to_expr(Atom{Atom::Kind::Mod, 0, a, b, {0, greatest == Range::kHighest ? greatest : greatest - 1}});
}

void check_divisor(const Expr& a, const Expr& b) {
  if (b == 0) {
    fail("a size is divided by zero: {} // 0", to_string(a));
  }
}

int count_divisions(const Expr& expr) {
  int count = 0;
  for (const Term& term : expr.terms()) {
    for (const Atom& atom : term.factors) {
      if (!atom.is_symbol()) {
        count += 1 + count_divisions(atom.left) + count_divisions(atom.right);
      }
    }
  }
  return count;
}

}  // namespace

Expr floor_div(const Expr& a, const Expr& b) {
  check_divisor(a, b);
  if (a.constant() && b.constant()) {
    return floor_quotient(a.offset(), b.offset());
  }
  const Range divisor = range_of(b);
  if (divisor.lower < 0) {
    return divisor.upper <= 0 ? floor_div(-a, -b) : to_expr(Atom{Atom::Kind::FloorDiv, 0, a, b, {}});
  }
  const Division division = take_multiples(a, b);
  if (const std::optional<Division> settled = settle(division, b)) {
    return settled->quotient;
  }
  return division.quotient + reduced_quotient(division.remainder, b);
}

Expr mod(const Expr& a, const Expr& b) {
  check_divisor(a, b);
  if (a.constant() && b.constant()) {
    return a - floor_div(a, b) * b;
  }
  const Range divisor = range_of(b);
  if (divisor.lower < 0) {
    return divisor.upper <= 0 ? -mod(-a, -b) : to_expr(Atom{Atom::Kind::Mod, 0, a, b, {}});
  }
  const Division division = take_multiples(a, b);
  if (const std::optional<Division> settled = settle(division, b)) {
    return settled->remainder;
  }
  return reduced_remainder(division.remainder, b);
}

Expr ceil_div(const Expr& a, const Expr& b) {
  return range_of(b).lower >= 0 ? floor_div(a + b - 1, b) : -floor_div(-a, b);
}

bool provably_divisible(const Expr& a, const Expr& divisor) {
  return divisor != 0 && take_multiples(a, divisor).remainder == 0;
}

Expr rejoin(const Expr& expr) {
  const int divisions = count_divisions(expr);
  if (divisions < 2 || expr.terms().size() < 2) {
    return expr;
  }
  for (const Term& term : expr.terms()) {
    for (const Atom& atom : term.factors) {
      if (atom.kind != Atom::Kind::Mod) {
        continue;
      }
      const LinearForm form = linear_form(expr, atom);
      const Expr remainder = atom.left - floor_div(atom.left, atom.right) * atom.right;
      const Expr expanded = form.coefficient * remainder + form.rest;
      if (count_divisions(expanded) < divisions) {
        return rejoin(expanded);
      }
    }
  }
  return expr;
}

}  // namespace castiron
