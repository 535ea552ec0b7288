#include "ir/builder.h"
#include "passes/followers.h"
#include "passes/passes.h"

namespace castiron {
namespace {

using ir::Value;

// [1, rows, k] to [splits, rows, k / splits].
Value cut(const Value& operand, int splits) {
  const Shape shape{operand.size(1), splits, floor_div(operand.size(2), splits)};
  return ir::transpose(ir::reshape(operand, shape), 0, 1);
}

Value split(const Value& matmul, int splits) {
  const Value parts(matmul->op, DType::Float32, {splits, matmul.size(1), matmul.size(2)},
                    {cut(matmul.input(0), splits), cut(matmul.input(1), splits)});
  Value sum = ir::slice(parts, 0, 0, 1);
  for (int part = 1; part < splits; ++part) {
    sum = sum + ir::slice(parts, 0, part, 1);
  }
  return ir::convert(sum, matmul.dtype());
}

}  // namespace

ir::Graph split_matmuls(const ir::Graph& graph, const Capabilities& capabilities,
                        std::span<const int64_t> sizes) {
  const ir::Users users = ir::users_of(graph);
  return ir::rewrite(graph, [&](const Value& node, const Value& original) {
    const auto* matmul = node.as<ir::Matmul>();
    if (matmul == nullptr || !matmul->fused || node.size(0) != 1) {
      return node;
    }
    const int splits = capabilities.matmul_splits(node, sizes, feeds_reduction(original, users));
    return splits > 1 ? split(node, splits) : node;
  });
}

}  // namespace castiron
