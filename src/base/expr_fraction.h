// The floats that sizes pass through in `int(n * 0.5)` or `math.ceil(n / 4)`, as fractions.
#pragma once

#include <optional>
#include <string_view>

#include "base/expr.h"

namespace castiron {

class Fraction {
 public:
  // NOLINTNEXTLINE(google-explicit-constructor): most fractions are integers
  Fraction(Expr integer) : numerator_(std::move(integer)) {}
  static Fraction of(double number);

  /// Throws unless it is one.
  const Expr& integer() const;
  /// By `math.floor`, `CeilToInt` and so on. Empty if `function` does not round.
  std::optional<Expr> rounded_by(std::string_view function) const;

  /// False if arithmetic in doubles might round to another integer, as `100 * 0.57` does.
  bool rounds_as_a_double_does() const { return is_faithful_; }

  friend Fraction operator*(const Fraction& a, const Fraction& b);
  friend Fraction operator/(const Fraction& a, const Fraction& b);

 private:
  Fraction(Expr numerator, Expr denominator, bool is_faithful);
  bool is_exact() const;

  Expr numerator_;
  Expr denominator_ = 1;
  bool is_faithful_ = true;
};

}  // namespace castiron
