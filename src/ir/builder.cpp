// Leaves, reductions and contractions. Movement and elementwise ops have files of their own.
#include "ir/builder.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "base/overloaded.h"

namespace castiron::ir {
namespace {

Value reduce_last_axis(ReduceOp op, const Value& x) {
  const Shape shape(x.shape().begin(), x.shape().end() - 1);
  if (element_count(x.shape()) == 0) {
    return constant(identity_of(op, x.dtype()), x.dtype(), shape);
  }
  if (x.size(-1) == 1) {
    return reshape(x, shape);
  }
  return {Reduce{op}, x.dtype(), shape, {x}};
}

Value optional_input(const std::vector<Value>& inputs, size_t position) {
  return position < inputs.size() ? inputs[position] : Value();
}

}  // namespace

Value source(Buffer buffer, DType dtype, Shape shape) {
  if (element_count(shape) == 0) {
    return constant(0.0, dtype, std::move(shape));
  }
  return {Source{buffer}, dtype, std::move(shape), {}};
}

Value constant(const Scalar& value, DType dtype, Shape shape) {
  return {Constant{cast_scalar(value, dtype)}, dtype, std::move(shape), {}};
}

Value iota(const Expr& value, Shape shape) {
  if (value.constant() || element_count(shape) == 0) {
    return constant(value.offset(), DType::Int64, std::move(shape));
  }
  return {Iota{value}, DType::Int64, std::move(shape), {}};
}

Value reduce(ReduceOp op, const Value& x, const std::vector<int>& axes) {
  CASTIRON_ASSERT(x.dtype() != DType::Bool || op == ReduceOp::Minimum || op == ReduceOp::Maximum);
  std::vector<int> order;
  std::vector<int> reduced_axes;
  Shape rows;
  Expr row_length = 1;
  Shape result = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::find(axes, axis) == axes.end()) {
      order.push_back(axis);
      rows.push_back(x.size(axis));
    } else {
      reduced_axes.push_back(axis);
      row_length = row_length * x.size(axis);
      result[axis] = 1;
    }
  }
  CASTIRON_ASSERT(reduced_axes.size() == axes.size());
  order.insert(order.end(), reduced_axes.begin(), reduced_axes.end());
  rows.push_back(row_length);
  const Value reduced = reduce_last_axis(op, reshape(permute(widen(x), order), rows));
  return reshape(convert(reduced, x.dtype()), result);
}

Value scan(ReduceOp op, const Value& x, int axis) {
  CASTIRON_ASSERT(x.dtype() != DType::Bool || op == ReduceOp::Minimum || op == ReduceOp::Maximum);
  if (element_count(x.shape()) == 0 || x.size(axis) == 1) {
    return x;
  }
  const Value rows = transpose(x, axis, x.rank() - 1);
  return transpose({Scan{op}, x.dtype(), rows.shape(), {rows}}, axis, x.rank() - 1);
}

Value argsort(const Value& x, int axis, bool descending) {
  if (element_count(x.shape()) == 0 || x.size(axis) == 1) {
    return constant(0.0, DType::Int64, x.shape());
  }
  const Value rows = transpose(x, axis, x.rank() - 1);
  return transpose({Argsort{descending}, DType::Int64, rows.shape(), {rows}}, axis, x.rank() - 1);
}

Value convolution(const Value& x, const Value& weight, const Value& bias, const Convolution& options) {
  CASTIRON_ASSERT(x.rank() == std::ssize(options.windows) + 2 && weight.rank() == x.rank());
  CASTIRON_ASSERT(x.dtype() == weight.dtype() && x.size(-1) == weight.size(-1) * options.groups);
  CASTIRON_ASSERT(provably_divisible(weight.size(0), options.groups));
  const auto result_size = options.transposed ? covered_size : window_count;
  Shape shape{x.size(0)};
  for (int axis = 1; axis < x.rank() - 1; ++axis) {
    shape.push_back(result_size(x.size(axis), weight.size(axis), options.windows[axis - 1]));
  }
  shape.push_back(weight.size(0));

  std::vector<Value> inputs{x, weight};
  if (bias) {
    CASTIRON_ASSERT(bias.dtype() == x.dtype() && bias.shape() == Shape{weight.size(0)});
    inputs.push_back(bias);
  }
  if (element_count(shape) * element_count(x.shape()) == 0) {
    return bias ? broadcast(bias, shape) : constant(0.0, x.dtype(), shape);
  }
  return {options, x.dtype(), shape, std::move(inputs)};
}

Value softmax(const Value& x, int axis, bool safe) {
  const Value largest = reduce(ReduceOp::Maximum, x, {axis});
  const Value weights = elementwise(ScalarOp::Exp, {x - largest});
  Value result = weights * (constant(1.0, x.dtype()) / reduce(ReduceOp::Sum, weights, {axis}));
  if (!safe) {
    return result;
  }
  const Value nothing = constant(-std::numeric_limits<double>::infinity(), x.dtype());
  return where(elementwise(ScalarOp::Equal, {largest, nothing}), constant(0.0, x.dtype()), result);
}

Value matmul(const Value& a, const Value& b, const Value& bias, std::optional<DType> dtype) {
  CASTIRON_ASSERT(a.rank() == 3 && b.rank() == 3 && a.dtype() == b.dtype());
  CASTIRON_ASSERT(a.size(0) == b.size(0) && a.size(2) == b.size(2));
  const DType result = dtype.value_or(a.dtype());
  const Shape shape{a.size(0), a.size(1), b.size(1)};
  std::vector<Value> inputs{a, b};
  if (bias) {
    CASTIRON_ASSERT(bias.dtype() == result && bias.shape() == Shape{b.size(1)});
    inputs.push_back(bias);
  }
  if (element_count(shape) * a.size(2) == 0) {
    return bias ? broadcast(bias, shape) : constant(0.0, result, shape);
  }
  return {Matmul{}, result, shape, std::move(inputs)};
}

Value with_tf32(const Value& product, std::optional<bool> allowed) {
  if (product.as<Matmul>() == nullptr) {
    return product;
  }
  return {Matmul{.allows_tf32 = allowed}, product.dtype(), product.shape(), product->inputs};
}

Value attention(const Value& q, const Value& k, const Value& v, const Value& bias, Attention options) {
  CASTIRON_ASSERT(q.rank() == 4 && k.rank() == 4 && v.rank() == 4);
  CASTIRON_ASSERT(is_float(q.dtype()) && q.dtype() == k.dtype() && q.dtype() == v.dtype());
  CASTIRON_ASSERT(q.size(0) == k.size(0) && q.size(3) == k.size(3));
  CASTIRON_ASSERT(std::equal(k.shape().begin(), k.shape().end() - 1, v.shape().begin()));
  const Shape shape{q.size(0), q.size(1), q.size(2), v.size(3)};
  if (element_count(shape) * k.size(1) == 0) {
    return constant(0.0, q.dtype(), shape);
  }

  std::vector<Value> inputs{q, k, v};
  const auto* uniform = bias ? bias.as<Constant>() : nullptr;
  if (bias && (uniform == nullptr || uniform->value != Scalar(0.0))) {
    inputs.push_back(broadcast(bias, {q.size(0), q.size(2), q.size(1), k.size(1)}));
  }
  return {options, q.dtype(), shape, std::move(inputs)};
}

Value rebuild(const Value& node, std::vector<Value> inputs) {
  return std::visit(Overloaded{
                        [&](const Elementwise& op) {
                          switch (op.op) {
                            case ScalarOp::Cast: return cast(inputs[0], node.dtype());
                            case ScalarOp::Convert: return convert(inputs[0], node.dtype());
                            case ScalarOp::Bitcast: return bitcast(inputs[0], node.dtype());
                            default: return elementwise(op.op, inputs);
                          }
                        },
                        [&](const Reindex& op) { return reindex(inputs[0], node.shape(), op.index); },
                        [&](const Reduce& op) { return reduce_last_axis(op.op, inputs[0]); },
                        [&](const Attention& op) {
                          if (inputs.size() > 4) {  // A pass has added key ranges to the mask.
                            return Value(op, node.dtype(), node.shape(), inputs);
                          }
                          return attention(inputs[0], inputs[1], inputs[2], optional_input(inputs, 3), op);
                        },
                        [&](const Stored&) { return stored(inputs[0]); },
                        [&](const auto&) { return Value(node->op, node.dtype(), node.shape(), inputs); },
                    },
                    node->op);
}

}  // namespace castiron::ir
