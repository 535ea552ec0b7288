// torch._grouped_mm, with which mixtures of experts multiply each group of rows by its own matrix.
#include "base/error.h"
#include "import/aten/layers.h"
#include "import/aten/matmuls.h"
#include "import/fused/groups.h"
#include "ir/grouped_matmul.h"

namespace castiron::aten {
namespace {

/// a[m, k] and b[groups, n, k] give [m, n].
Value by_rows(const Value& a, const Value& b, const Value& ends, Sizes& sizes) {
  return ir::matmul_by_row_groups(a, sizes.conform(b, {ends.size(0), b.size(1), a.size(1)}),
                                  Groups::of_ends(ends, a.size(0)).ends(), a.dtype());
}

Value grouped_matmul(const Call& call, const Value& a, const Value& b) {
  Sizes& sizes = call.sizes();
  require_rank("each operand", std::min(a.rank(), b.rank()), 2);
  if (call.has("bias") || call.dtype("out_dtype").value_or(a.dtype()) != a.dtype()) {
    fail("like PyTorch, Castiron supports neither a bias nor another dtype for the result");
  }
  if (a.dtype() != b.dtype()) {
    fail("its operands must have one dtype, but are {} and {}", name_of(a.dtype()), name_of(b.dtype()));
  }
  if (a.rank() > 2 && b.rank() > 2) {
    return matmul(a, b, a.dtype(), sizes);
  }
  const Value ends = flattened(call.value("offs"));
  sizes.require_at_most(1, ends.size(0));
  const Value columns = ir::transpose(b, b.rank() - 2, b.rank() - 1);
  if (a.rank() == 2 && b.rank() == 2) {
    return ir::matmul_by_depth_groups(a, sizes.conform(columns, {columns.size(0), a.size(1)}),
                                      Groups::of_ends(ends, a.size(1)).ends(), a.dtype());
  }
  return a.rank() == 2 ? by_rows(a, columns, ends, sizes)
                       : ir::transpose(by_rows(columns, a, ends, sizes), 0, 1);
}

}  // namespace

void define_grouped_matmuls(Operators& ops) {
  ops.define({"_grouped_mm"},
             [](const Call& call) { return grouped_matmul(call, call.value("self"), call.value("mat2")); });
  // What Hugging Face's experts export instead, unless they are bfloat16.
  ops.define({"torch.ops.transformers.grouped_mm_fallback.default"}, [](const Call& call) {
    return grouped_matmul(call, call.value("input"), call.value("weight"));
  });
}

}  // namespace castiron::aten
