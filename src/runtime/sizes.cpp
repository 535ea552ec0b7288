#include "runtime/sizes.h"

#include <algorithm>

#include "base/error.h"
#include "base/overloaded.h"
#include "runtime/tensors.h"

namespace castiron {

std::vector<int64_t> evaluate_each(std::span<const Expr> exprs, std::span<const int64_t> sizes) {
  std::vector<int64_t> values;
  values.reserve(exprs.size());
  for (const Expr& expr : exprs) {
    values.push_back(evaluate(expr, sizes));
  }
  return values;
}

BoundView bind_view(const View& view, std::span<const int64_t> sizes) {
  return {.buffer = view.buffer,
          .dtype = view.dtype,
          .byte_offset = evaluate(view.offset, sizes) * size_of(view.dtype),
          .shape = evaluate_each(view.shape, sizes),
          .strides = evaluate_each(view.strides, sizes)};
}

const Plan& choose_plan(std::span<const Plan> plans, std::span<const int64_t> sizes) {
  for (const Plan& plan : plans) {
    if (evaluate(plan.condition, sizes) != 0) {
      return plan;
    }
  }
  internal_error("no plan serves the sizes " + describe(sizes));
}

BufferLayout lay_out_scratch(const Plan& plan, std::span<const int64_t> sizes) {
  return lay_out(evaluate_each(plan.scratch_bytes, sizes));
}

bool is_empty(const Step& step, std::span<const int64_t> sizes) {
  const auto work = Overloaded{
      [&](const KernelStep& kernel) { return evaluate(kernel.work_items, sizes); },
      [&](const MatmulStep& matmul) { return count_elements(evaluate_each(matmul.out.shape, sizes)); },
  };
  return evaluate(step.condition, sizes) == 0 || std::visit(work, step.action) <= 0;
}

std::vector<int64_t> example_sizes(const Signature& signature) {
  std::vector<int64_t> sizes(signature.symbols.size());
  std::ranges::transform(signature.symbols, sizes.begin(), &SizeSymbol::example);
  return sizes;
}

std::vector<std::string> symbol_names(const Signature& signature) {
  std::vector<std::string> names;
  names.reserve(signature.symbols.size());
  for (const SizeSymbol& symbol : signature.symbols) {
    names.push_back(symbol.name);
  }
  return names;
}

std::string describe(Range range) {
  if (range.lower == Range::kLowest) {
    return range.upper == Range::kHighest ? "any integer" : fmt::format("at most {}", range.upper);
  }
  if (range.upper == Range::kHighest) {
    return fmt::format("{} or more", range.lower);
  }
  return fmt::format("{} to {}", range.lower, range.upper);
}

}  // namespace castiron
