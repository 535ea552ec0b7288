// Activation functions, and dropout in evaluation mode.
#include <numbers>

#include "base/error.h"
#include "import/aten/formulas.h"

namespace castiron::aten {
namespace {

Value gelu(const Call& call, const Value& x) {
  const std::string approximation = call.text("approximate", "none");
  if (approximation == "none") {
    return 0.5 * x * (1 + ir::elementwise(ScalarOp::Erf, {x * (std::numbers::sqrt2 / 2)}));
  }
  if (approximation != "tanh") {
    fail("approximate must be 'none' or 'tanh', but is '{}'", approximation);
  }
  constexpr double kSqrtOfTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return 0.5 * x * (1 + tanh(kSqrtOfTwoOverPi * (x + 0.044715 * power(x, 3))));
}

Value elu(const Value& x, double alpha, double scale, double input_scale) {
  return where(is_positive(x), scale * x, (alpha * scale) * expm1(input_scale * x));
}

Value softplus(const Call& call, const Value& x) {
  const Value beta = call.scalar("beta", x.dtype(), 1);
  const Value is_linear = less(call.scalar("threshold", x.dtype(), 20), x * beta);
  return where(is_linear, x, log1p(exp(x * beta)) / beta);
}

Value glu(const Call& call) {
  const Value x = call.value("self");
  require_rank("self", x.rank(), 1);
  const int axis = call.axis("dim", x.rank(), -1);
  const Expr half = floor_div(x.size(axis), 2);
  call.sizes().require_equal(2 * half, x.size(axis));
  const Value value = ir::widen(ir::slice(x, axis, 0, half));
  const Value gate = ir::widen(ir::slice(x, axis, half, half));
  return ir::convert(value * sigmoid(gate), x.dtype());
}

/// Returns the input itself, as PyTorch does.
Tensor dropout(const Call& call) {
  if (call.flag("train") && call.real("p") != 0) {
    fail("Castiron does not support dropout in training mode. Call eval() on the model before exporting it.");
  }
  return call.tensor(call.has("input") ? "input" : "self");  // The in-place forms say "self".
}

}  // namespace

void define_activations(Operators& ops) {
  using enum Promotion;
  ops.unary({"relu"}, Exact, [](const Value& x) { return maximum(x, constant_like(x, 0)); });
  ops.unary({"relu6"}, Exact, [](const Value& x) { return clamp(x, 0, 6); });
  ops.unary({"hardtanh"}, Exact, [](const Call& call, const Value& x) {
    return minimum(maximum(x, call.scalar("min_val", x.dtype(), -1)), call.scalar("max_val", x.dtype(), 1));
  });
  ops.unary({"threshold"}, Arithmetic, [](const Call& call, const Value& x) {
    return where(less_equal(x, call.scalar("threshold", x.dtype())), call.scalar("value", x.dtype()), x);
  });
  ops.unary({"leaky_relu"}, Float, [](const Call& call, const Value& x) {
    return where(is_positive(x), x, x * call.scalar("negative_slope", x.dtype(), 0.01));
  });

  ops.unary({"sigmoid", "special_expit"}, Float, sigmoid);
  ops.unary({"log_sigmoid"}, Float,
            [](const Value& x) { return minimum(x, constant_like(x, 0)) - log1p(exp(-abs(x))); });
  ops.unary({"hardsigmoid"}, Float, [](const Value& x) { return clamp(x + 3, 0, 6) / 6; });
  ops.unary({"hardswish"}, Float, [](const Value& x) { return x * clamp(x + 3, 0, 6) / 6; });
  ops.unary({"silu"}, Float, [](const Value& x) { return x / (1 + exp(-x)); });
  ops.unary({"mish"}, Float, [](const Value& x) { return x * tanh(log1p(exp(x))); });
  ops.unary({"gelu"}, Float, gelu);
  ops.unary({"softplus"}, Float, softplus);
  ops.define({"glu"}, glu);

  ops.unary({"elu"}, Float, [](const Call& call, const Value& x) {
    return elu(x, call.real("alpha", 1), call.real("scale", 1), call.real("input_scale", 1));
  });
  ops.unary({"celu"}, Float, [](const Call& call, const Value& x) {
    return elu(x, call.real("alpha", 1), 1, 1 / call.real("alpha", 1));
  });
  ops.unary({"selu"}, Float,
            [](const Value& x) { return elu(x, 1.6732632423543772, 1.0507009873554805, 1); });

  ops.view({"dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout"}, dropout);
}

}  // namespace castiron::aten
