// Ops that make a tensor from numbers. Each takes its dtype from the export's record, which has already
// settled it among the `dtype` argument, the fill value, `self` and the process's default.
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

Value eye(const Call& call) {
  const Shape shape{call.size("n"), call.size("m", call.size("n"))};
  const Shape at = coordinates_of(shape);
  return ir::cast(is_zero(ir::iota(at[0] - at[1], shape)), call.result_record().dtype);
}

Value shape_as_tensor(const Call& call) {
  std::vector<Value> sizes{ir::iota(0, {0})};
  const Tensor self = call.tensor("self");
  for (const Expr& size : self.shape()) {
    sizes.push_back(ir::iota(size, {1}));
  }
  return ir::concat(sizes, 0);
}

}  // namespace

void define_factories(Operators& ops) {
  ops.define({"full", "full_like", "new_full"}, [](const Call& call) { return filled(call, std::nullopt); });
  ops.define({"ones", "ones_like", "new_ones"}, [](const Call& call) { return filled(call, 1); });
  // `empty` may hold anything; zeros make every run give the same bits.
  ops.define({"zeros", "zeros_like", "new_zeros", "zero", "empty.memory_format", "empty_like", "new_empty",
              "empty_strided", "new_empty_strided", "empty_permuted"},
             [](const Call& call) { return filled(call, 0); });
  ops.define({"fill.Scalar", "fill.Tensor"}, [](const Call& call) {
    const Tensor self = call.tensor("self");
    return ir::broadcast(call.scalar("value", self.dtype()), self.shape());
  });
  ops.define({"scalar_tensor"},
             [](const Call& call) { return call.scalar("s", call.result_record().dtype); });
  ops.define({"eye", "eye.m"}, eye);
  ops.define({"_shape_as_tensor"}, shape_as_tensor);
  ops.allow_any_dtype({"full",
                       "full_like",
                       "new_full",
                       "ones",
                       "ones_like",
                       "new_ones",
                       "zeros",
                       "zeros_like",
                       "new_zeros",
                       "zero",
                       "empty.memory_format",
                       "empty_like",
                       "new_empty",
                       "empty_strided",
                       "new_empty_strided",
                       "empty_permuted",
                       "fill.Scalar",
                       "fill.Tensor",
                       "scalar_tensor",
                       "eye",
                       "eye.m",
                       "_shape_as_tensor"});
}

}  // namespace castiron::aten
