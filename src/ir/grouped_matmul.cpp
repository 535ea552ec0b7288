#include "ir/grouped_matmul.h"

#include "base/error.h"
#include "ir/builder.h"

namespace castiron::ir {
namespace {

Value as_batch_of_one(const Value& matrix) {
  CASTIRON_ASSERT(matrix.rank() == 2);
  return broadcast(matrix, {1, matrix.size(0), matrix.size(1)});
}

Value grouped_matmul(GroupedMatmul::Axis axis, const Value& a, const Value& b, const Value& ends, DType dtype,
                     const Shape& shape) {
  CASTIRON_ASSERT(a.dtype() == b.dtype() && a.size(2) == b.size(2));
  CASTIRON_ASSERT(ends.dtype() == DType::Int64 && ends.rank() == 1);
  if (element_count(shape) * a.size(2) * ends.size(0) == 0) {
    return constant(0.0, dtype, shape);
  }
  return {GroupedMatmul{axis}, dtype, shape, {a, b, ends}};
}

}  // namespace

Value matmul_by_row_groups(const Value& a, const Value& b, const Value& ends, DType dtype) {
  CASTIRON_ASSERT(b.rank() == 3 && b.size(0) == ends.size(0));
  const Value product = grouped_matmul(GroupedMatmul::Axis::Rows, as_batch_of_one(a), b, ends, dtype,
                                       {1, a.size(0), b.size(1)});
  return reshape(product, {a.size(0), b.size(1)});
}

Value matmul_by_depth_groups(const Value& a, const Value& b, const Value& ends, DType dtype) {
  return grouped_matmul(GroupedMatmul::Axis::Depth, as_batch_of_one(a), as_batch_of_one(b), ends, dtype,
                        {ends.size(0), a.size(0), b.size(0)});
}

Value with_scaled_operands(const Value& product, const ScaledOperand& a, const ScaledOperand& b,
                           const Value& origins) {
  if (product.as<GroupedMatmul>() == nullptr) {
    return product;
  }
  const auto data_of = [](const ScaledOperand& operand) {
    return as_batch_of_one(transpose(operand.data, 0, 1));
  };
  return {product->op,
          product.dtype(),
          product.shape(),
          {data_of(a), data_of(b), product.input(2), a.scales, b.scales, a.first_runs, b.first_runs, origins,
           product}};
}

Value group_of_each(const Value& ends, const Expr& length) {
  const Value has_ended =
      elementwise(ScalarOp::LessEqual, {ends, iota(Expr::variable(0, length), {length, 1})});
  return reshape(reduce(ReduceOp::Sum, cast(has_ended, DType::Int64), {1}), {length});
}

}  // namespace castiron::ir
