#include "base/expr_fraction.h"

#include <bit>
#include <cmath>
#include <utility>

#include "base/error.h"

namespace castiron {

Fraction::Fraction(Expr numerator, Expr denominator, bool is_faithful)
    : numerator_(std::move(numerator)), denominator_(std::move(denominator)), is_faithful_(is_faithful) {}

Fraction Fraction::of(double number) {
  // With so few bits, a product with any real size still fits a double's significand.
  constexpr int64_t kLimit = 1 << 16;
  if (!(std::abs(number) < kLimit)) {
    fail("the float {} is too large for arithmetic on sizes", number);
  }
  for (int64_t denominator = 1; denominator < kLimit; ++denominator) {
    const double numerator = std::round(number * static_cast<double>(denominator));
    if (numerator / static_cast<double>(denominator) == number) {
      return {std::llround(numerator), denominator, std::has_single_bit(static_cast<uint64_t>(denominator))};
    }
  }
  constexpr int64_t kFine = 1 << 24;
  return {std::llround(number * kFine), kFine, false};
}

const Expr& Fraction::integer() const {
  if (denominator_ != 1) {
    fail("({}) / ({}) is not an integer", to_string(numerator_), to_string(denominator_));
  }
  return numerator_;
}

std::optional<Expr> Fraction::rounded_by(std::string_view function) const {
  if (function == "FloorToInt" || function == "floor" || function == "math.floor") {
    return floor_div(numerator_, denominator_);
  }
  if (function == "CeilToInt" || function == "ceiling" || function == "math.ceil") {
    return -floor_div(-numerator_, denominator_);
  }
  if (function == "TruncToInt" || function == "math.trunc") {
    return max(floor_div(numerator_, denominator_), 0) + min(-floor_div(-numerator_, denominator_), 0);
  }
  return std::nullopt;
}

// A quotient that a double cannot hold still rounds to the right integer, but is no use as an operand.
bool Fraction::is_exact() const {
  return is_faithful_ && std::has_single_bit(static_cast<uint64_t>(denominator_.constant().value_or(0)));
}

Fraction operator*(const Fraction& a, const Fraction& b) {
  return {a.numerator_ * b.numerator_, a.denominator_ * b.denominator_, a.is_exact() && b.is_exact()};
}

Fraction operator/(const Fraction& a, const Fraction& b) {
  return {a.numerator_ * b.denominator_, a.denominator_ * b.numerator_, a.is_exact() && b.is_exact()};
}

}  // namespace castiron
