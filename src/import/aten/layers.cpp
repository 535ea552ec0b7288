#include "import/aten/layers.h"

#include <algorithm>

#include "base/error.h"
#include "import/aten/reductions.h"

namespace castiron::aten {
namespace {

using exported::Argument;

bool mentions(const Argument& argument, std::string_view name) {
  if (const auto* list = argument.as<Argument::List>()) {
    return std::ranges::any_of(*list, [&](const Argument& element) { return mentions(element, name); });
  }
  const auto* reference = argument.as<exported::Reference>();
  return reference != nullptr && reference->name == name;
}

bool is_read(const exported::Graph& graph, std::string_view name) {
  const auto is_it = [&](const Argument& argument) { return mentions(argument, name); };
  const auto reads_it = [&](const exported::Node& node) {
    return std::ranges::any_of(node.inputs, is_it, &exported::NamedArgument::argument);
  };
  return std::ranges::any_of(graph.outputs, is_it) || std::ranges::any_of(graph.nodes, reads_it);
}

Object stand_in(const Call& call, size_t position) {
  const auto* output = call.node().outputs[position].as<exported::Reference>();
  if (output == nullptr) {
    return Expr();
  }
  Object object = Expr();
  bool has_contents = true;
  if (output->kind == exported::Reference::Kind::Tensor) {
    const exported::TensorRecord& record = call.result_record(position);
    const Shape shape = call.sizes().parse(record.sizes);
    object = Tensor(ir::constant(0.0, record.dtype, shape));
    has_contents = element_count(shape) != 0;
  }
  if (has_contents && reads_result(call, position)) {
    fail("the program reads its result {}, which is only meant for the op's backward", position);
  }
  return object;
}

}  // namespace

void define_layers(Operators& ops) {
  define_contractions(ops);
  define_convolutions(ops);
  define_distances(ops);
  define_embeddings(ops);
  define_grouped_matmuls(ops);
  define_losses(ops);
  define_padding(ops);
  define_pooling(ops);
  define_quantization(ops);
  define_recurrent(ops);
  define_resizing(ops);
  define_sampling(ops);
  define_transformers(ops);
}

Shape per_axis(const Call& call, std::string_view name, int count, const Shape& fallback) {
  Shape values = call.has(name) ? call.shape(name) : Shape();
  if (values.empty()) {
    values = fallback;
  }
  if (values.size() == 1) {
    return Shape(count, values.front());
  }
  if (std::ssize(values) != count) {
    fail("'{}' must have 1 or {} entries, but has {}", name, count, values.size());
  }
  return values;
}

void require_float(std::string_view name, const Value& x) {
  if (!is_float(x.dtype())) {
    fail("Castiron supports only floating-point types for '{}', not {}", name, name_of(x.dtype()));
  }
}

Results with_private_results(const Call& call, Results results, std::optional<size_t> count) {
  const size_t recorded = call.node().outputs.size();
  while (results.objects.size() < std::min(recorded, count.value_or(recorded))) {
    results.objects.push_back(stand_in(call, results.objects.size()));
  }
  return results;
}

bool reads_result(const Call& call, size_t position) {
  const std::vector<Argument>& outputs = call.node().outputs;
  const auto* output = position < outputs.size() ? outputs[position].as<exported::Reference>() : nullptr;
  return output != nullptr && is_read(*call.scope().graph, output->name);
}

Value as_float(const Value& x) {
  return is_float(x.dtype()) ? x : ir::cast(x, DType::Float32);
}

Value without_axis(const Value& x, int axis) {
  return ir::reshape(x, splice(x.shape(), axis, 1, {}));
}

Value sum_along(const Value& x, int axis) {
  return without_axis(sum(x, {axis}), axis);
}

Value channels_last(const Value& x) {
  std::vector<int> order = axis_range(1, x.rank());
  order.front() = 0;
  order.push_back(1);
  return ir::permute(x, order);
}

// Takes two passes, since the mean of squares minus the squared mean cancels badly.
Normalized standardize(const Value& x, const std::vector<int>& axes, double epsilon) {
  const Value average = mean(x, axes);
  const Value centered = x - average;
  const Value inverse_deviation = rsqrt(mean(centered * centered, axes) + epsilon);
  return {centered * inverse_deviation, average, inverse_deviation};
}

Value row_norms(const Value& x, double order) {
  const Value rows = at_least_1d(x);
  return without_axis(vector_norm(rows, order, {rows.rank() - 1}), rows.rank() - 1);
}

Value additive_mask(const Value& mask) {
  if (mask.dtype() != DType::Bool) {
    return mask;
  }
  return where(mask, ir::constant(0.0, DType::Float32), ir::constant(-kInfinity, DType::Float32));
}

Value gelu(const Value& x) {
  return x * ir::elementwise(ScalarOp::NormalCdf, {x});
}

Value log_sigmoid(const Value& x) {
  return minimum(x, constant_like(x, 0)) - log1p(exp(-abs(x)));
}

Value log_softmax(const Value& x, int axis) {
  const Value shifted = x - ir::reduce(ReduceOp::Maximum, x, {axis});
  return shifted - log(sum(exp(shifted), {axis}));
}

}  // namespace castiron::aten
