#include <algorithm>

#include "base/switches.h"
#include "ir/builder.h"
#include "passes/passes.h"

namespace castiron {
namespace {

using ir::Value;

constexpr int64_t kLongestUnrolledSum = 4;

// a[batch, m, k] * b[batch, n, k] at each point of `shape`, which begins [batch, m, n].
Value products(const Value& matmul, const Shape& shape, const Expr& k) {
  const Shape at = coordinates_of(shape);
  return ir::widen(ir::reindex(matmul.input(0), shape, {at[0], at[1], k})) *
         ir::widen(ir::reindex(matmul.input(1), shape, {at[0], at[2], k}));
}

Value unrolled_sum(const Value& matmul, int64_t length) {
  Value sum = products(matmul, matmul.shape(), 0);
  for (int64_t k = 1; k < length; ++k) {
    sum = sum + products(matmul, matmul.shape(), k);
  }
  return sum;
}

Value reduced_sum(const Value& matmul) {
  Shape shape = matmul.shape();
  shape.push_back(matmul.input(0).size(2));
  const Value terms = products(matmul, shape, coordinates_of(shape)[3]);
  return ir::reshape(ir::reduce(ir::ReduceOp::Sum, terms, {3}), matmul.shape());
}

Value decompose(const Value& matmul, const Capabilities& capabilities) {
  const auto library_takes = [&](DType dtype) {
    return std::ranges::count(capabilities.library_matmul_dtypes, dtype) > 0;
  };
  const DType dtype = matmul.input(0).dtype();
  const std::optional<int64_t> length = matmul.input(0).size(2).constant();
  const Value bias = matmul->inputs.size() > 2 ? ir::widen(matmul.input(2)) : Value();

  Value sum;
  if (length && *length <= kLongestUnrolledSum && enabled("unroll-matmuls")) {
    sum = unrolled_sum(matmul, *length);
  } else if (library_takes(dtype)) {
    return matmul;
  } else if (library_takes(compute_type(dtype))) {
    return ir::convert(ir::matmul(ir::widen(matmul.input(0)), ir::widen(matmul.input(1)), bias),
                       matmul.dtype());
  } else {
    sum = reduced_sum(matmul);
  }
  return ir::convert(bias ? sum + bias : sum, matmul.dtype());
}

}  // namespace

ir::Graph decompose_matmuls(const ir::Graph& graph, const Capabilities& capabilities) {
  return ir::rewrite(graph, [&](const Value& node, const Value&) {
    return node.as<ir::Matmul>() != nullptr ? decompose(node, capabilities) : node;
  });
}

}  // namespace castiron
