// Ops that make a tensor from numbers. Each takes its dtype from the export's record, which has already
// settled it among the `dtype` argument, the fill value, `self` and the process's default.
#include <cmath>

#include "base/error.h"
#include "import/aten/formulas.h"

namespace castiron::aten {
namespace {

/// Fills with `number`, or else with the argument "fill_value".
Value filled(const Call& call, std::optional<double> number) {
  const Shape shape = call.has("size") ? call.shape("size") : call.tensor("self").shape();
  for (const Expr& size : shape) {
    call.sizes().require_at_most(0, size);
  }
  return ir::broadcast(call.scalar("fill_value", call.result_record().dtype, number), shape);
}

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

Value eye(const Call& call) {
  const Shape shape{call.size("n"), call.size("m", call.size("n"))};
  const Shape at = coordinates_of(shape);
  return ir::cast(is_zero(ir::iota(at[0] - at[1], shape)), call.result_record().dtype);
}

}  // namespace

void define_factories(Operators& ops) {
  ops.define({"full", "full_like", "new_full"}, [](const Call& call) { return filled(call, std::nullopt); });
  ops.define({"ones", "ones_like", "new_ones"}, [](const Call& call) { return filled(call, 1); });
  // `empty` may hold anything; zeros make every run give the same bits.
  ops.define({"zeros", "zeros_like", "new_zeros", "zero", "empty.memory_format", "empty_like", "new_empty"},
             [](const Call& call) { return filled(call, 0); });
  ops.define({"fill.Scalar", "fill.Tensor"}, [](const Call& call) {
    const Tensor self = call.tensor("self");
    return ir::broadcast(call.scalar("value", self.dtype()), self.shape());
  });
  ops.define({"scalar_tensor"},
             [](const Call& call) { return call.scalar("s", call.result_record().dtype); });
  ops.define({"arange", "arange.start", "arange.start_step"}, arange);
  ops.define({"eye", "eye.m"}, eye);
}

}  // namespace castiron::aten
