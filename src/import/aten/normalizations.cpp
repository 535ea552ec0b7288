// Softmax and the normalization layers.
#include "base/error.h"
#include "import/aten/formulas.h"

namespace castiron::aten {
namespace {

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

Value log_softmax(const Value& x, int axis) {
  const Value shifted = x - ir::reduce(ReduceOp::Maximum, x, {axis});
  return shifted - log(sum(exp(shifted), {axis}));
}

struct Standardized {
  Value value;
  Value mean;
  Value inverse_deviation;
};

/// Takes two passes, since the mean of squares minus the squared mean cancels badly.
Standardized standardize(const Value& x, const std::vector<int>& axes, double epsilon) {
  const Value average = mean(x, axes);
  const Value centered = x - average;
  const Value inverse_deviation = rsqrt(mean(centered * centered, axes) + epsilon);
  return {centered * inverse_deviation, average, inverse_deviation};
}

/// The tensor argument `name` in `x`'s dtype, ready to broadcast along axes [first, end) of `x`.
Value parameter(const Call& call, std::string_view name, const Value& x, int first, int end) {
  const Shape shape(x.shape().begin() + first, x.shape().begin() + end);
  const Value value = ir::convert(call.sizes().conform(call.value(name), shape), x.dtype());
  return ir::reshape(value, splice(shape, end - first, 0, Shape(x.rank() - end, 1)));
}

/// x * weight + bias, where both are optional and span axes [first, end).
Value affine(const Call& call, const Value& x, int first, int end) {
  const Value weighted = call.has("weight") ? x * parameter(call, "weight", x, first, end) : x;
  return call.has("bias") ? weighted + parameter(call, "bias", x, first, end) : weighted;
}

int first_normalized_axis(const Call& call, const Value& x) {
  const Shape normalized = call.shape("normalized_shape");
  const int count = static_cast<int>(normalized.size());
  require_rank("input", x.rank(), count);
  for (int i = 0; i < count; ++i) {
    call.sizes().require_equal(x.size(i - count), normalized[i]);
  }
  return x.rank() - count;
}

/// The native forms also return their statistics, in a dtype that depends on the device of the export.
std::vector<Value> with_statistics(const Call& call, const Value& output, const Standardized& statistics,
                                   const Shape& shape) {
  std::vector<Value> results{output};
  if (call.node().outputs.size() > 1) {
    for (const Value& statistic : {statistics.mean, statistics.inverse_deviation}) {
      results.push_back(ir::reshape(ir::convert(statistic, call.result_record(1).dtype), shape));
    }
  }
  return results;
}

std::vector<Value> layer_norm(const Call& call) {
  const Value x = call.value("input");
  const int first = first_normalized_axis(call, x);
  const Standardized standard =
      standardize(ir::widen(x), axis_range(first, x.rank()), call.real("eps", 1e-5));
  const Value output = ir::convert(affine(call, standard.value, first, x.rank()), x.dtype());
  return with_statistics(call, output, standard, standard.mean.shape());
}

Value rms_norm(const Call& call) {
  const Value input = call.value("input");
  const Value x = ir::widen(input);
  const int first = first_normalized_axis(call, x);
  // The default is the epsilon of the type that it computes in, not of the input's.
  const double machine_epsilon = x.dtype() == DType::Float64 ? std::numeric_limits<double>::epsilon()
                                                             : std::numeric_limits<float>::epsilon();
  const Value scale = rsqrt(mean(x * x, axis_range(first, x.rank())) + call.real("eps", machine_epsilon));
  return ir::convert(affine(call, x * scale, first, x.rank()), input.dtype());
}

std::vector<Value> group_norm(const Call& call) {
  const Value x = call.value("input");
  require_rank("input", x.rank(), 2);
  const Expr groups = call.size(call.has("group") ? "group" : "num_groups");
  call.sizes().require_equal(mod(x.size(1), groups), 0);
  const Expr group_size = floor_div(x.size(1), groups) * reduced_count(x, axis_range(2, x.rank()));
  const Value grouped = ir::reshape(ir::widen(x), {x.size(0), groups, group_size});
  const Standardized standard = standardize(grouped, {2}, call.real("eps", 1e-5));
  const Value output = ir::convert(affine(call, ir::reshape(standard.value, x.shape()), 1, 2), x.dtype());
  return with_statistics(call, output, standard, {x.size(0), groups});
}

Value batch_norm(const Call& call) {
  if (call.flag("training")) {
    fail(
        "Castiron supports batch norm only with running statistics. Call eval() on the model before "
        "exporting it.");
  }
  const Value input = call.value("input");
  require_rank("input", input.rank(), 2);
  const Value x = ir::widen(input);
  const Value scale = rsqrt(parameter(call, "running_var", x, 1, 2) + call.real("eps"));
  return ir::convert(affine(call, (x - parameter(call, "running_mean", x, 1, 2)) * scale, 1, 2),
                     input.dtype());
}

Value cosine_similarity(const Call& call) {
  const Promoted operands = call.promote({"x1", "x2"}, Promotion::Float);
  const Shape shape = ir::broadcast_shapes(operands.values[0].shape(), operands.values[1].shape());
  const int axis = call.axis("dim", static_cast<int>(shape.size()), 1);
  const auto unit = [&](const Value& operand) {
    const Value x = at_least_1d(ir::broadcast(operand, shape));
    return x / maximum(sqrt(sum(x * x, {axis})), call.scalar("eps", x.dtype(), 1e-8));
  };
  const Value cosine = sum(unit(operands.values[0]) * unit(operands.values[1]), {axis});
  return operands.result(ir::reshape(cosine, splice(cosine.shape(), axis, 1, {})));
}

}  // namespace

void define_normalizations(Operators& ops) {
  ops.define({"softmax.int", "_softmax"},
             along_axis([](const Value& x, int axis) { return ir::softmax(x, axis); }));
  ops.define({"_safe_softmax"},
             along_axis([](const Value& x, int axis) { return ir::softmax(x, axis, /*safe=*/true); }));
  ops.define({"log_softmax.int", "_log_softmax"}, along_axis(log_softmax));

  ops.define({"layer_norm", "native_layer_norm"}, layer_norm);
  ops.define({"rms_norm"}, rms_norm);
  ops.define({"group_norm", "native_group_norm"}, group_norm);
  ops.define({"batch_norm"}, batch_norm);
  ops.define({"cosine_similarity"}, cosine_similarity);
}

}  // namespace castiron::aten
