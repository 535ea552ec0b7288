// The ops of torch.ops.prims that PyTorch's decompositions leave in a program.
#include "base/error.h"
#include "import/aten/formulas.h"
#include "import/aten/reductions.h"
#include "import/aten/views.h"

namespace castiron::aten {
namespace {

constexpr std::string_view kConvert = "torch.ops.prims.convert_element_type.default";

Tensor broadcast_in_dim(const Call& call) {
  const Tensor x = call.tensor("a");
  const Shape shape = call.shape("shape");
  const std::vector<int> axes = call.axes("broadcast_dimensions", static_cast<int>(shape.size()));
  if (std::ssize(axes) != x.rank()) {
    fail("got {} broadcast dimensions for {} axes", axes.size(), x.rank());
  }
  Shape spaced(shape.size(), 1);
  for (int axis = 0; axis < x.rank(); ++axis) {
    spaced.at(axes[axis]) = x.shape()[axis];
  }
  return expanded(reshaped_view(x, spaced), shape, call.sizes());
}

/// Unlike ATen's reductions, these promote nothing and never keep an axis.
Lowering reduction(Value (*reduce)(const Call&, const Value&, const std::vector<int>&)) {
  return [reduce](const Call& call) {
    const Value x = call.value("inp");
    const std::vector<int> axes = call.has("dims") ? call.axes("dims", x.rank()) : axis_range(0, x.rank());
    const Value reduced = reduce(call, summable(at_least_1d(x)), axes);
    return ir::reshape(ir::convert(reduced, call.result_record().dtype), shape_without(x.shape(), axes));
  };
}

Value total(const Call& /*call*/, const Value& x, const std::vector<int>& axes) {
  return sum(x, axes);
}

Value corrected_variance(const Call& call, const Value& x, const std::vector<int>& axes) {
  return variance(x, axes, call.scalar("correction", x.dtype(), 1));
}

}  // namespace

void define_prims(Operators& ops) {
  ops.view({"torch.ops.prims.broadcast_in_dim.default"}, broadcast_in_dim);
  ops.define({kConvert},
             [](const Call& call) { return ir::cast(call.value("a"), call.result_record().dtype); });
  ops.allow_any_dtype({kConvert});
  ops.binary({"torch.ops.prims.div.default"}, Promotion::Arithmetic, binary_primitive(ScalarOp::Div));
  ops.define({"torch.ops.prims.sum.default"}, reduction(total));
  ops.define({"torch.ops.prims.var.default"}, reduction(corrected_variance));
}

}  // namespace castiron::aten
