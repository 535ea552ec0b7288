// The elementwise functions of torch.special, and their relatives.
//
// Those that are built from many steps compute in float64, which leaves a float32 result correctly rounded.
#include <cmath>
#include <numbers>

#include "import/aten/formulas.h"

namespace castiron::aten {
namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::pi;
using std::numbers::sqrt2;

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

Value erfc(const Value& x) {
  return ir::elementwise(ScalarOp::Erfc, {x});
}

Value with_sign_of(const Value& sign, const Value& magnitude) {
  return ir::elementwise(ScalarOp::Copysign, {magnitude, sign});
}

Value is_below(const Value& x, double bound) {
  return less(x, constant_like(x, bound));
}

/// `coefficients` start with the highest power's.
Value polynomial(const Value& x, std::initializer_list<double> coefficients) {
  Value total;
  for (const double coefficient : coefficients) {
    total = total ? total * x + coefficient : constant_like(x, coefficient);
  }
  return total;
}

std::function<Value(const Value&)> in_float64(Value (*formula)(const Value&)) {
  return [formula](const Value& x) { return ir::cast(formula(ir::cast(x, DType::Float64)), x.dtype()); };
}

/// The y with erf(y) = `area`, in [0, 1]. `tail` is 1 - area, which the caller may know more exactly.
Value inverse_erf(const Value& area, const Value& tail) {
  // Winitzki's approximation is good to three digits, and each of Halley's steps triples them.
  constexpr double kWinitzki = 0.147;
  constexpr int kSteps = 3;
  const Value logarithm = log(tail * (1 + area));
  const Value offset = 2 / (pi * kWinitzki) + logarithm / 2;
  Value y = sqrt(abs(sqrt(offset * offset - logarithm / kWinitzki) - offset));
  for (int step = 0; step < kSteps; ++step) {
    const Value excess =
        where(is_below(area, 0.5), ir::elementwise(ScalarOp::Erf, {y}) - area, tail - erfc(y));
    const Value newton = excess / (2 * inv_sqrtpi * exp(-y * y));
    y = y - newton / (1 + y * newton);
  }
  return where(is_zero(tail), constant_like(y, kInfinity), y);
}

Value erfinv(const Value& x) {
  return with_sign_of(x, inverse_erf(abs(x), 1 - abs(x)));
}

Value ndtri(const Value& p) {
  return with_sign_of(p - 0.5, sqrt2 * inverse_erf(abs(2 * p - 1), 2 * minimum(p, 1 - p)));
}

/// exp(x * x) * erfc(x). Where the factors would overflow and underflow, its asymptotic series has converged.
Value erfcx(const Value& x) {
  constexpr double kSeriesFrom = 20;
  const Value series = polynomial(1 / (2 * x * x), {2027025, -135135, 10395, -945, 105, -15, 3, -1, 1});
  return where(is_below(x, kSeriesFrom), exp(x * x) * erfc(x), series * inv_sqrtpi / x);
}

Value log_ndtr(const Value& x) {
  const Value t = x / sqrt2;
  return where(is_below(x, -1), log(erfcx(-t) / 2) - t * t, log1p(-erfc(t) / 2));
}

/// Reflects a negative argument, then moves it up to where the asymptotic series converges.
Value digamma(const Value& x) {
  constexpr int kShift = 10;
  const Value positive = where(is_negative(x), 1 - x, x);
  const Value y = positive + kShift;
  const Value series = polynomial(
      1 / (y * y), {1.0 / 12, -691.0 / 32760, 1.0 / 132, -1.0 / 240, 1.0 / 252, -1.0 / 120, 1.0 / 12, 0});
  Value result = log(y) - 0.5 / y - series;
  for (int k = kShift - 1; k > 0; --k) {
    result = result - 1 / (positive + k);
  }
  result = result - 1 / positive;
  const Value fraction = x - ir::elementwise(ScalarOp::Trunc, {x});
  const Value reflected = result - pi / ir::elementwise(ScalarOp::Tan, {pi * fraction});
  return where(is_negative(x), where(is_zero(fraction), constant_like(x, kNaN), reflected), result);
}

Value multivariate_lgamma(const Call& call, const Value& x) {
  const auto p = static_cast<double>(call.integer("p"));
  Value total = constant_like(x, p * (p - 1) / 4 * std::log(pi));
  for (int i = 0; i < p; ++i) {
    total = total + ir::elementwise(ScalarOp::Lgamma, {x - i / 2.0});
  }
  return total;
}

Value logit(const Call& call, const Value& x) {
  const double margin = call.real("eps", -1);
  const Value low = constant_like(x, margin);
  const Value p = margin < 0 ? x : where(less(x, low), low, minimum(x, 1 - low));
  return log(p / (1 - p));
}

/// `x * logarithm`, but 0 where `x` is, unless `y`, whose logarithm that is, is NaN.
Value times_logarithm(const Value& x, const Value& y, const Value& logarithm) {
  return where(is_zero(x) & ~is_nan(y), constant_like(x, 0), x * logarithm);
}

Value entropy(const Value& x) {
  return where(is_negative(x), constant_like(x, -kInfinity), times_logarithm(-x, x, log(x)));
}

Value log_add_exp2(const Value& a, const Value& b) {
  const Value gap = where(equal(a, b), constant_like(a, 0), abs(a - b));  // Infinities have no difference.
  return maximum(a, b) + log1p(ir::elementwise(ScalarOp::Exp2, {-gap})) * std::numbers::log2e;
}

}  // namespace

void define_special_functions(Operators& ops) {
  using enum Promotion;
  ops.unary({"erf", "special_erf"}, Float, unary_primitive(ScalarOp::Erf));
  ops.unary({"erfc", "special_erfc"}, Float, erfc);
  ops.unary({"special_erfcx"}, Float, in_float64(erfcx));
  ops.unary({"erfinv", "special_erfinv"}, Float, in_float64(erfinv));
  ops.unary({"special_ndtr"}, Float, [](const Value& x) { return erfc(x / -sqrt2) / 2; });
  ops.unary({"special_ndtri"}, Float, in_float64(ndtri));
  ops.unary({"special_log_ndtr"}, Float, in_float64(log_ndtr));

  ops.unary({"lgamma", "special_gammaln"}, Float, unary_primitive(ScalarOp::Lgamma));
  ops.unary({"mvlgamma", "special_multigammaln"}, Float, multivariate_lgamma);
  ops.unary({"digamma", "special_digamma", "special_psi"}, Float, in_float64(digamma));

  ops.unary({"sinc", "special_sinc"}, Float,
            [](const Value& x) { return where(is_zero(x), constant_like(x, 1), sin(pi * x) / (pi * x)); });
  ops.unary({"logit", "special_logit"}, Float, logit);
  ops.unary({"special_entr"}, Float, entropy);
  ops.binary({"xlogy.Tensor", "xlogy.Scalar_Self", "xlogy.Scalar_Other", "special_xlogy",
              "special_xlogy.self_scalar", "special_xlogy.other_scalar"},
             Float, [](const Value& x, const Value& y) { return times_logarithm(x, y, log(y)); });
  ops.binary({"special_xlog1py", "special_xlog1py.self_scalar", "special_xlog1py.other_scalar"}, Float,
             [](const Value& x, const Value& y) { return times_logarithm(x, y, log1p(y)); });
  ops.binary({"logaddexp"}, Float, binary_primitive(ScalarOp::LogAddExp));
  ops.binary({"logaddexp2"}, Float, log_add_exp2);
}

}  // namespace castiron::aten
