// Fake quantization: rounding to the values that an integer type with a scale and a zero point can hold.
#include "import/aten/layers.h"

namespace castiron::aten {
namespace {

Value round(const Value& x) {
  return ir::elementwise(ScalarOp::Round, {x});
}

/// The shape of a scale that broadcasts with `x`: one for each position along `axis`, or one for all.
Shape scale_shape(const Value& x, std::optional<int> axis) {
  Shape shape(x.rank(), 1);
  if (axis && x.rank() > 0) {
    shape[*axis] = x.size(*axis);
  }
  return shape;
}

/// A number or a tensor, as `shape`.
Value parameter(const Call& call, std::string_view name, const Shape& shape) {
  const Value given = call.operand(name).value;
  call.sizes().require_equal(element_count(given.shape()), element_count(shape));
  return ir::reshape(given, shape);
}

struct Grid {
  Value scale;
  Value zero_point;
};

/// "self" rounded to the grid, and where it was within the range.
std::vector<Value> fake_quantize(const Call& call, const Grid& grid) {
  const Value self = call.value("self");
  require_float("self", self);
  const Value x = ir::widen(self);
  const Value scale = ir::cast(grid.scale, DType::Float32);
  const Value zero_point = ir::cast(grid.zero_point, x.dtype());
  const Value steps = x * ir::cast(1 / scale, x.dtype());
  // A zero point that is itself a float need not be whole, and is added before rounding.
  const Value level =
      is_float(grid.zero_point.dtype()) ? round(steps + zero_point) : round(steps) + zero_point;
  const Value lowest = call.scalar("quant_min", x.dtype());
  const Value from_lowest = where(less(lowest, level), level, lowest);  // NaN too.
  const Value clamped = minimum(from_lowest, call.scalar("quant_max", x.dtype()));
  const Value rounded = (clamped - zero_point) * ir::cast(scale, x.dtype());
  return {ir::convert(rounded, self.dtype()), equal(level, clamped)};
}

std::vector<Value> fake_quantize_as_given(const Call& call) {
  const Value x = call.value("self");
  const Shape shape =
      scale_shape(x, call.has("axis") ? std::optional(call.axis("axis", x.rank())) : std::nullopt);
  return fake_quantize(call, {parameter(call, "scale", shape), parameter(call, "zero_point", shape)});
}

/// The grid that covers zero and everything from `low` to `high`.
Grid grid_covering(const Call& call, Value low, Value high) {
  const int64_t lowest = call.integer("quant_min");
  const int64_t highest = call.integer("quant_max");
  const Value zero = constant_like(low, 0);
  const Value is_symmetric =
      call.scalar("symmetric_quant", DType::Bool, 0) & is_negative(low) & is_positive(high);
  const int64_t half = (highest - lowest) / 2;
  const auto above = static_cast<double>(half);
  const Value step = maximum(low / (-above - 1), high / above);
  low = ir::cast(minimum(where(is_symmetric, step * (-above - 1), low), zero), DType::Float64);
  high = ir::cast(maximum(where(is_symmetric, step * above, high), zero), DType::Float64);

  const Value exact = ir::cast((high - low) / static_cast<double>(highest - lowest), DType::Float32);
  Value scale = where(less(1 / exact, constant_like(exact, kInfinity)), exact, constant_like(exact, 0.1));
  const Value from_low = static_cast<double>(lowest) - low / ir::cast(scale, DType::Float64);
  if (call.record_of("self").device == "cpu") {
    scale = maximum(scale, constant_like(scale, 6.1e-5));  // So that it is a normal float16.
  }
  const Value middle = constant_like(low, static_cast<double>(lowest + half + 1));
  const Value zero_point = where(is_symmetric, middle, from_low);
  return {scale, ir::cast(clamp(round(zero_point), static_cast<double>(lowest), static_cast<double>(highest)),
                          DType::Int32)};
}

/// Quantization-aware training's observer, which follows the input's range, fused with its quantizer.
/// Returns the two results, and then the next running_min, running_max, scale and zero_point.
std::vector<Value> observe_and_quantize(const Call& call) {
  const Value x = call.value("self");
  std::vector<int> axes = axis_range(0, x.rank());
  std::optional<int> channel_axis;
  if (call.flag("per_row_fake_quant")) {
    channel_axis = call.axis("ch_axis", x.rank());
    std::erase(axes, *channel_axis);
  }
  const Shape shape = scale_shape(x, channel_axis);
  const Value observes = truth(parameter(call, "observer_on", {}));
  const Value quantizes = truth(parameter(call, "fake_quant_on", {}));
  const auto follow = [&](std::string_view name, ReduceOp op) {
    const Value running = ir::cast(parameter(call, name, shape), DType::Float32);
    const Value seen = ir::cast(ir::reduce(op, x, axes), DType::Float32);
    const Value moved = running + call.real("averaging_const") * (seen - running);
    return where(observes, where(equal(abs(running), constant_like(seen, kInfinity)), seen, moved), running);
  };
  const Value low = follow("running_min", ReduceOp::Minimum);
  const Value high = follow("running_max", ReduceOp::Maximum);
  const Grid grid = grid_covering(call, low, high);
  const std::vector<Value> rounded = fake_quantize(call, grid);

  const auto next = [&](std::string_view name, const Value& changes, const Value& value) {
    const Value old = call.value(name);
    const Value flat = call.sizes().conform(flattened(value), {element_count(old.shape())});
    return where(changes, ir::cast(ir::reshape(flat, old.shape()), old.dtype()), old);
  };
  return {where(quantizes, rounded[0], x),      rounded[1] | ~quantizes,
          next("running_min", observes, low),   next("running_max", observes, high),
          next("scale", quantizes, grid.scale), next("zero_point", quantizes, grid.zero_point)};
}

std::vector<Value> observe_in_place(const Call& call) {
  std::vector<Value> results = observe_and_quantize(call);
  auto next = results.begin() + 2;
  for (const std::string_view name : {"running_min", "running_max", "scale", "zero_point"}) {
    call.tensor(name).write(*next++);
  }
  results.resize(2);
  return results;
}

}  // namespace

void define_quantization(Operators& ops) {
  ops.define({"fake_quantize_per_tensor_affine", "fake_quantize_per_tensor_affine.tensor_qparams",
              "fake_quantize_per_channel_affine"},
             [](const Call& call) { return fake_quantize_as_given(call).front(); });
  ops.define({"fake_quantize_per_tensor_affine_cachemask", "fake_quantize_per_channel_affine_cachemask"},
             fake_quantize_as_given);
  ops.define({"fused_moving_avg_obs_fake_quant"},
             [](const Call& call) { return observe_in_place(call).front(); });
  ops.define({"_fused_moving_avg_obs_fq_helper"}, observe_in_place);
  ops.define({"_fused_moving_avg_obs_fq_helper_functional"}, observe_and_quantize);
}

}  // namespace castiron::aten
