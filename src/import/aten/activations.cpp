// Activation functions, softmax.
#include <numbers>

#include "base/error.h"
#include "import/aten/layers.h"
#include "import/aten/random.h"

namespace castiron::aten {
namespace {

Value gelu_as_asked(const Call& call, const Value& x) {
  const std::string approximation = call.text("approximate", "none");
  if (approximation == "none") {
    return gelu(x);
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

/// `prelu` has a slope for each channel, or one for all. Its kernel takes them ready to broadcast.
Value prelu(const Call& call, bool along_channels) {
  const Value self = call.value("self");
  Value slope = call.value("weight");
  if (along_channels) {
    Shape shape(self.rank(), 1);
    if (self.rank() > 1) {
      shape[1] = element_count(slope.shape());
    }
    slope = ir::reshape(slope, shape);
  }
  const Promoted operands = promote({{self}, {slope}}, Promotion::Float, call.sizes());
  const Value& x = operands.values[0];
  return operands.result(where(is_positive(x), x, x * operands.values[1]));
}

/// rrelu's factor for each element. In training a negative one draws its own; otherwise all take the mean.
Value rrelu_slopes(const Call& call, const Value& x) {
  const double lower = call.real("lower", 1.0 / 8);
  const double upper = call.real("upper", 1.0 / 3);
  const Value slope = call.flag("training")
                          ? lower + (upper - lower) * random_uniform(call, x.shape(), x.dtype())
                          : constant_like(x, (lower + upper) / 2);
  return where(is_positive(x), constant_like(x, 1), slope);
}

/// The result, and what "noise" holds afterwards: in training, the slopes.
std::vector<Value> rrelu_with_noise(const Call& call) {
  const Promoted operands = call.promote({"self"}, Promotion::Float);
  const Value slopes = rrelu_slopes(call, operands.values[0]);
  const Value noise = call.value("noise");
  return {operands.result(operands.values[0] * slopes),
          call.flag("training") ? ir::convert(call.sizes().conform(slopes, noise.shape()), noise.dtype())
                                : noise};
}

Value softshrink(const Call& call, const Value& x) {
  const Value margin = call.scalar("lambd", x.dtype(), 0.5);
  return where(less(margin, x), x - margin, where(less(x, -margin), x + margin, x * 0));  // NaN stays.
}

/// Applies `formula` to `self` in its compute type, along "dim".
Lowering along_axis(const std::function<Value(const Value&, int)>& formula) {
  return [formula](const Call& call) {
    const Value self = call.value("self");
    const DType dtype =
        call.flag("half_to_float") ? DType::Float32 : call.dtype("dtype").value_or(self.dtype());
    const Value x = at_least_1d(ir::widen(ir::cast(self, dtype)));
    return ir::reshape(ir::convert(formula(x, call.axis("dim", self.rank())), dtype), self.shape());
  };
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
  ops.unary({"rrelu"}, Float, [](const Call& call, const Value& x) { return x * rrelu_slopes(call, x); });
  ops.define({"rrelu_with_noise_functional"}, rrelu_with_noise);
  ops.define({"rrelu_with_noise"}, [](const Call& call) {
    const std::vector<Value> results = rrelu_with_noise(call);
    if (call.flag("training")) {
      call.tensor("noise").write(results[1]);
    }
    return results[0];
  });
  ops.define({"prelu"}, [](const Call& call) { return prelu(call, /*along_channels=*/true); });
  ops.define({"_prelu_kernel"}, [](const Call& call) { return prelu(call, /*along_channels=*/false); });
  ops.unary({"softshrink"}, Float, softshrink);
  ops.unary({"hardshrink"}, Exact, [](const Call& call, const Value& x) {
    return where(less_equal(abs(x), call.scalar("lambd", x.dtype(), 0.5)), constant_like(x, 0), x);
  });

  ops.unary({"sigmoid", "special_expit"}, Float, sigmoid);
  ops.unary({"log_sigmoid"}, Float, log_sigmoid);
  ops.define({"log_sigmoid_forward"}, [](const Call& call) {
    const Promoted operands = call.promote({"self"}, Float);
    return with_private_results(call, operands.result(log_sigmoid(operands.values[0])));
  });
  ops.unary({"hardsigmoid"}, Float, [](const Value& x) { return clamp(x + 3, 0, 6) / 6; });
  ops.unary({"hardswish"}, Float, [](const Value& x) { return x * clamp(x + 3, 0, 6) / 6; });
  ops.unary({"silu"}, Float, [](const Value& x) { return x * sigmoid(x); });
  ops.unary({"mish"}, Float, [](const Value& x) { return x * tanh(log1p(exp(x))); });
  ops.unary({"gelu"}, Float, gelu_as_asked);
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

  ops.define({"softmax.int", "_softmax", "special_softmax"},
             along_axis([](const Value& x, int axis) { return ir::softmax(x, axis); }));
  ops.define({"_safe_softmax"},
             along_axis([](const Value& x, int axis) { return ir::softmax(x, axis, /*safe=*/true); }));
  ops.define({"log_softmax.int", "_log_softmax", "special_log_softmax"}, along_axis(log_softmax));
}

}  // namespace castiron::aten
