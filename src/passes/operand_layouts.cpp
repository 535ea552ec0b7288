#include "passes/operand_layouts.h"

#include <algorithm>

#include "ir/index_analysis.h"
#include "runtime/program.h"

namespace castiron {

bool has_aligned_rows(const ir::Value& operand) {
  const std::optional<ir::Strided> view = ir::as_strided(operand);
  const auto is_aligned = [&](const Expr& elements) {
    return provably_less_equal(0, elements) &&
           provably_divisible(elements * size_of(operand.dtype()), kTensorAlignment);
  };
  return view && view->strides.back() == 1 && is_aligned(view->offset) &&
         std::all_of(view->strides.begin(), view->strides.end() - 1, is_aligned);
}

Expr padding_to(const Expr& size, int64_t multiple) {
  return ceil_div(size, multiple) * multiple - size;
}

}  // namespace castiron
