// Fake quantization: rounding to the values that an integer type with a scale and a zero point can hold.
#include "import/aten/layers.h"

namespace castiron::aten {
namespace {

/// The argument "scale" or "zero_point", ready to broadcast with `x`.
Value parameter(const Call& call, std::string_view name, const Value& x) {
  const Value given = ir::cast(call.operand(name).value, DType::Float32);
  Shape shape(x.rank(), 1);
  if (call.has("axis") && x.rank() > 0) {
    const int axis = call.axis("axis", x.rank());
    shape[axis] = x.size(axis);
  }
  call.sizes().require_equal(element_count(given.shape()), element_count(shape));
  return ir::reshape(given, shape);
}

/// The rounded values, and where they were within the range.
std::vector<Value> fake_quantize(const Call& call) {
  const Value self = call.value("self");
  require_float("self", self);
  const Value x = ir::widen(self);
  const Value scale = parameter(call, "scale", x);
  const Value zero_point = ir::cast(parameter(call, "zero_point", x), x.dtype());
  const Value steps = x * ir::cast(1 / scale, x.dtype());
  // A zero point that is itself a float need not be whole, and is added before rounding.
  const bool is_whole = !is_float(call.operand("zero_point").value.dtype());
  const Value level = is_whole ? ir::elementwise(ScalarOp::Round, {steps}) + zero_point
                               : ir::elementwise(ScalarOp::Round, {steps + zero_point});
  const Value lowest = call.scalar("quant_min", x.dtype());
  const Value clamped =
      minimum(where(less(lowest, level), level, lowest), call.scalar("quant_max", x.dtype()));  // NaN too.
  return {ir::convert((clamped - zero_point) * ir::cast(scale, x.dtype()), self.dtype()),
          equal(level, clamped)};
}

}  // namespace

void define_quantization(Operators& ops) {
  ops.define({"fake_quantize_per_tensor_affine", "fake_quantize_per_tensor_affine.tensor_qparams",
              "fake_quantize_per_channel_affine"},
             [](const Call& call) { return fake_quantize(call).front(); });
  ops.define({"fake_quantize_per_tensor_affine_cachemask", "fake_quantize_per_channel_affine_cachemask"},
             fake_quantize);
}

}  // namespace castiron::aten
