#include <algorithm>
#include <limits>

#include "ir/builder.h"
#include "ir/grouped_matmul.h"
#include "ir/index_analysis.h"
#include "passes/operand_layouts.h"
#include "passes/passes.h"
#include "runtime/program.h"

namespace castiron {
namespace {

using ir::ScalarOp;
using ir::Value;

bool cuts_rows(const Value& matmul) {
  return matmul.as<ir::GroupedMatmul>()->axis == ir::GroupedMatmul::Axis::Rows;
}

Value reduced_sum(const Value& matmul) {
  const Value& ends = matmul.input(2);
  Shape shape = matmul.shape();
  shape.push_back(matmul.input(0).size(2));
  const Shape at = coordinates_of(shape);
  const int cut_axis = cuts_rows(matmul) ? 1 : 3;
  const Value group =
      ir::reindex(ir::stored(ir::group_of_each(ends, shape[cut_axis])), shape, {at[cut_axis]});
  const Value matrix = cuts_rows(matmul)
                           ? ir::elementwise(ScalarOp::Minimum, {group, ir::iota(ends.size(0) - 1)})
                           : ir::iota(at[0], shape);

  const Value a = ir::reindex(matmul.input(0), shape, {0, at[1], at[3]});
  const Value b =
      ir::gather(matmul.input(1), shape, {cuts_rows(matmul) ? matrix : ir::iota(0), at[2], at[3]});
  const Value terms =
      ir::where(ir::elementwise(ScalarOp::Equal, {group, matrix}), a * b, ir::constant(0.0, a.dtype()));
  return ir::convert(ir::reshape(ir::reduce(ir::ReduceOp::Sum, terms, {3}), matmul.shape()), matmul.dtype());
}

// `matrices` with rows that are contiguous, aligned, apart and padded.
Value with_whole_rows(const Value& matrices) {
  const Expr& length = matrices.size(2);
  const Expr padding = padding_to(length, kTensorAlignment / size_of(matrices.dtype()));
  const auto is_apart = [&](int axis) {
    return matrices.size(axis) == 1 || provably_less_equal(length, ir::as_strided(matrices)->strides[axis]);
  };
  if (padding == 0 && has_aligned_rows(matrices) && is_apart(0) && is_apart(1) &&
      !ir::is_widening(ir::base_of(matrices))) {
    return matrices;
  }
  const Value padded = ir::pad(matrices, 2, 0, padding, ir::constant(0.0, matrices.dtype()));
  return ir::slice(ir::stored(padded), 2, 0, length);
}

Value laid_out(const Value& operand, DType dtype, bool along_k) {
  const auto flipped = [&](const Value& x) { return along_k ? x : ir::transpose(x, 1, 2); };
  return flipped(with_whole_rows(ir::convert(flipped(operand), dtype)));
}

Value dense(const Value& x) {
  return x.as<ir::Reindex>() != nullptr ? ir::stored(x) : x;
}

bool has_own_mainloop(const Capabilities& capabilities) {
  return capabilities.matmul_splits != nullptr;
}

Value padded_scales(const Value& scales) {
  const Value nan = ir::constant(std::numeric_limits<double>::quiet_NaN(), scales.dtype());
  const Value wide = ir::pad(scales, 1, 0, padding_to(scales.size(1), ir::kScalesTogether), nan);
  return ir::pad(wide, 0, 0, ir::kSpareRuns, nan);
}

// The kernel that expands operands is built on the back end's own mainloop.
Value fit_scaled(const Value& matmul, const Capabilities& capabilities) {
  const Value& plain = matmul.input(ir::kPlainProduct);
  if (!has_own_mainloop(capabilities) || ir::may_be_empty(matmul.input(0))) {
    return plain;
  }
  std::vector<Value> inputs;
  for (const int operand : {0, 1}) {
    inputs.push_back(laid_out(matmul.input(operand), matmul.input(operand).dtype(), /*along_k=*/false));
  }
  std::transform(matmul->inputs.begin() + 2, matmul->inputs.begin() + ir::kPlainProduct,
                 std::back_inserter(inputs), dense);
  for (const int scales : {ir::kScalesOfA, ir::kScalesOfB}) {
    inputs[scales] = padded_scales(matmul.input(scales));
  }
  Shape shape = matmul.shape();
  shape[2] = shape[2] + padding_to(shape[2], ir::kScaledColumns);
  return ir::slice(Value(plain->op, matmul.dtype(), shape, inputs), 2, 0, matmul.size(2));
}

// Operands are never contiguous along the axis that is cut: a group could then start at any alignment.
Value fit(const Value& matmul, const Capabilities& capabilities) {
  const auto can_multiply = [&](DType dtype) {
    return capabilities.fuses_grouped_matmuls
               ? is_half(dtype) || dtype == DType::Float32
               : std::ranges::count(capabilities.library_matmul_dtypes, dtype) > 0;
  };
  const Value& a = matmul.input(0);
  const Value& b = matmul.input(1);
  const DType dtype = can_multiply(a.dtype()) ? a.dtype() : compute_type(a.dtype());
  if (!can_multiply(dtype)) {
    return reduced_sum(matmul);
  }

  const std::optional<ir::Strided> view_of_b = ir::as_strided(b);
  const bool b_is_transposed = view_of_b && view_of_b->strides[1] == 1 && b.size(2) != 1;
  ir::GroupedMatmul op = *matmul.as<ir::GroupedMatmul>();
  op.fused = capabilities.fuses_grouped_matmuls;
  std::vector<Value> inputs{laid_out(a, dtype, cuts_rows(matmul)),
                            laid_out(b, dtype, cuts_rows(matmul) && !b_is_transposed),
                            dense(matmul.input(2))};
  if (has_own_mainloop(capabilities) && is_half(dtype)) {
    inputs.push_back(ir::stored(ir::constant(0.0, DType::Int32, {1})));
  }
  const Value product(op, dtype == a.dtype() ? matmul.dtype() : dtype, matmul.shape(), inputs);
  return ir::convert(product, matmul.dtype());
}

}  // namespace

ir::Graph fit_grouped_matmuls(const ir::Graph& graph, const Capabilities& capabilities) {
  return ir::rewrite(graph, [&](const Value& node, const Value&) {
    if (node.as<ir::GroupedMatmul>() == nullptr) {
      return node;
    }
    return ir::has_scaled_operands(node) ? fit_scaled(node, capabilities) : fit(node, capabilities);
  });
}

}  // namespace castiron
