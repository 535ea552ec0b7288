// Evenly spaced numbers, and the windows of signal processing. As in factories.cpp, the dtype is the
// record's.
#include <cmath>
#include <numbers>

#include "base/error.h"
#include "import/aten/formulas.h"

namespace castiron::aten {
namespace {

/// The argument as an integer, if it is one or is a float without a fraction.
std::optional<Expr> whole_number(const Call& call, std::string_view name, int64_t fallback) {
  if (!call.has(name) || !is_float(call.operand(name).value.dtype())) {
    return call.size(name, fallback);
  }
  constexpr double kLargestExact = 0x1p53;
  const double number = call.real(name);
  if (number != std::trunc(number) || std::abs(number) > kLargestExact) {
    return std::nullopt;
  }
  return Expr(static_cast<int64_t>(number));
}

Value arange(const Call& call) {
  Sizes& sizes = call.sizes();
  const DType dtype = call.result_record().dtype;
  const std::optional<Expr> start = whole_number(call, "start", 0);
  const std::optional<Expr> end = whole_number(call, "end", 0);
  const std::optional<Expr> step = whole_number(call, "step", 1);
  if (start && end && step) {
    const int64_t direction = sizes.example(*step) < 0 ? -1 : 1;
    sizes.require_at_most(1, direction * *step);
    sizes.require_at_most(direction * *start, direction * *end);
    const Shape shape{ceil_div(direction * (*end - *start), direction * *step)};
    return ir::cast(ir::iota(*start + *step * coordinates_of(shape)[0], shape), dtype);
  }

  const Shape shape = sizes.parse(call.result_record().sizes);
  if (shape.size() != 1) {
    fail("the export recorded a result that is not 1-d");
  }
  // PyTorch first converts `start` and `step` to the type that it accumulates in.
  const DType wide = is_float(dtype) ? DType::Float64 : DType::Int64;
  const Value position = ir::cast(ir::iota(coordinates_of(shape)[0], shape), wide);
  return ir::cast(call.scalar("start", wide, 0) + call.scalar("step", wide, 1) * position, dtype);
}

/// "steps" numbers from "start" to "end", as float64. Each half counts from its own end, so both are exact.
Value spaced(const Call& call, DType bounds_dtype) {
  const Expr steps = call.size("steps");
  call.sizes().require_at_most(0, steps);
  const Value start = ir::cast(call.scalar("start", bounds_dtype), DType::Float64);
  const Value end = ir::cast(call.scalar("end", bounds_dtype), DType::Float64);
  const Value position = positions_along({steps}, 0);
  const Value step = (end - start) / size_like(start, max(steps - 1, 1));
  const Value is_first_half = less(position, ir::iota(max(floor_div(steps, 2), 1)));
  return where(is_first_half, start + step * ir::cast(position, DType::Float64),
               end - step * ir::cast(ir::iota(steps - 1) - position, DType::Float64));
}

Value linspace(const Call& call) {
  const DType dtype = call.result_record().dtype;
  return ir::cast(spaced(call, dtype), dtype);
}

Value logspace(const Call& call) {
  const DType dtype = call.result_record().dtype;
  const Value exponents = spaced(call, dtype);
  return ir::cast(ir::elementwise(ScalarOp::Pow, {call.scalar("base", DType::Float64, 10), exponents}),
                  dtype);
}

/// `height` gets each sample's place in the window, from 0 to 1. A periodic window leaves out the place 1.
Lowering window(Value (*height)(const Call&, const Value&)) {
  return [height](const Call& call) {
    const Expr length = call.size("window_length");
    call.sizes().require_at_most(0, length);
    const Value position = ir::cast(positions_along({length}, 0), DType::Float64);
    const Value place = position / size_like(position, call.flag("periodic", true) ? length : length - 1);
    const Value is_lone = is_zero(ir::iota(length - 1));
    return ir::cast(where(is_lone, constant_like(place, 1), height(call, place)), call.result_record().dtype);
  };
}

Value harmonic(const Value& place, int number) {
  return cos(2 * number * std::numbers::pi * place);
}

Value hann(const Call& /*call*/, const Value& place) {
  return 0.5 - 0.5 * harmonic(place, 1);
}

Value hamming(const Call& call, const Value& place) {
  return call.real("alpha", 0.54) - call.real("beta", 0.46) * harmonic(place, 1);
}

Value blackman(const Call& /*call*/, const Value& place) {
  return 0.42 - 0.5 * harmonic(place, 1) + 0.08 * harmonic(place, 2);
}

Value bartlett(const Call& /*call*/, const Value& place) {
  return 1 - abs(2 * place - 1);
}

}  // namespace

void define_ranges(Operators& ops) {
  ops.define({"arange", "arange.start", "arange.start_step"}, arange);
  ops.define({"linspace", "linspace.Tensor_Tensor", "linspace.Tensor_Scalar", "linspace.Scalar_Tensor"},
             linspace);
  ops.define({"logspace", "logspace.Tensor_Tensor", "logspace.Tensor_Scalar", "logspace.Scalar_Tensor"},
             logspace);
  ops.define({"hann_window", "hann_window.periodic"}, window(hann));
  ops.define({"hamming_window", "hamming_window.periodic", "hamming_window.periodic_alpha",
              "hamming_window.periodic_alpha_beta"},
             window(hamming));
  ops.define({"blackman_window", "blackman_window.periodic"}, window(blackman));
  ops.define({"bartlett_window", "bartlett_window.periodic"}, window(bartlett));
}

}  // namespace castiron::aten
