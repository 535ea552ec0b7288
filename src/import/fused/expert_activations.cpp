#include "import/fused/expert_activations.h"

#include "base/error.h"

namespace castiron::aten {
namespace {

/// A function of one variable at some point.
struct Factor {
  Value value;
  Value slope;
};

Factor identity(const Value& x) {
  return {x, constant_like(x, 1)};
}

/// x * sigmoid(steepness * x)
Factor swish(const Factor& x, double steepness) {
  const Value steep = steepness == 1 ? x.value : steepness * x.value;
  const Value gate = sigmoid(steep);
  return {x.value * gate, x.slope * (gate * (1 + steep * (1 - gate)))};
}

Factor clamped(const Value& x, double low, double high) {
  const Value limited = clamp(x, low, high);
  return {limited, ir::cast(equal(limited, x), x.dtype())};
}

/// limit * tanh(x / limit)
Factor soft_clamped(const Value& x, double limit) {
  const Value unit = tanh(x * (1 / limit));
  return {limit * unit, 1 - unit * unit};
}

Factor times_sigmoid(const Factor& first, const Value& x) {
  const Value gate = sigmoid(x);
  const Value product = first.value * gate;
  return {product, first.slope * gate + product * (1 - gate)};
}

Factor squared_relu(const Value& x, const std::vector<double>& limit) {
  const Value positive = maximum(x, constant_like(x, 0));
  const Factor base = limit.empty() ? identity(positive) : soft_clamped(positive, limit[0]);
  return {base.value * base.value, 2 * base.value * base.slope};
}

/// A gated activation is a function of the gate times one of its partner.
std::pair<Factor, Factor> gated(const std::string& name, const std::vector<double>& constants,
                                const Value& gate, const Value& up) {
  if (name == "swiglu" && constants.empty()) {
    return {swish(identity(gate), 1), identity(up)};
  }
  if (name == "geglu" && constants.size() == 4) {
    const auto [steepness, offset, low, high] =
        std::tuple(constants[0], constants[1], constants[2], constants[3]);
    const Factor linear = clamped(up, low, high);
    return {swish(clamped(gate, -kInfinity, high), steepness), {linear.value + offset, linear.slope}};
  }
  if (name == "situ" && constants.size() == 2) {
    return {times_sigmoid(soft_clamped(gate, constants[0]), gate), soft_clamped(up, constants[1])};
  }
  fail("there is no activation '{}' with {} constants", name, constants.size());
}

}  // namespace

ExpertActivation::ExpertActivation(const Call& call, const Value& input) : input_(input) {
  const std::string name = call.text("activation", "");
  const std::vector<double> constants = call.reals("constants");
  if (name == "srelu") {
    const Factor result = squared_relu(ir::widen(input), constants);
    output_ = result.value;
    slopes_ = {result.slope};
    return;
  }

  const Shape shape{input.size(0), floor_div(input.size(1), 2)};
  run_ = max(call.size("interleave", shape[1]), 1);
  call.sizes().require_equal(mod(input.size(1), 2 * run_), 0);
  const Shape at = coordinates_of(shape);
  const auto part = [&](int number) {
    return ir::widen(
        ir::reindex(input, shape, {at[0], (2 * floor_div(at[1], run_) + number) * run_ + mod(at[1], run_)}));
  };
  const auto [of_gate, of_up] = gated(name, constants, part(0), part(1));
  output_ = of_gate.value * of_up.value;
  slopes_ = {of_gate.slope * of_up.value, of_gate.value * of_up.slope};
}

Value ExpertActivation::input_gradient(const Value& gradient) const {
  if (slopes_.size() == 1) {
    return ir::convert(gradient * slopes_[0], input_.dtype());
  }
  // Each part is a loop of its own, which a matmul's epilogue can then take.
  const Shape runs{gradient.size(0), floor_div(gradient.size(1), run_), 1, run_};
  std::vector<Value> parts;
  for (const Value& slope : slopes_) {
    parts.push_back(ir::stored(ir::reshape(ir::convert(gradient * slope, input_.dtype()), runs)));
  }
  return ir::reshape(ir::concat(parts, 2), input_.shape());
}

}  // namespace castiron::aten
