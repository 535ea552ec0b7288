#include "import/fused/top_k.h"

#include "ir/builder.h"
#include "ir/routine.h"

namespace castiron::aten {

TopK top_k(const ir::Value& rows, const Expr& k, const TopKOptions& options) {
  constexpr int kOperationsPerElement = 8;
  const Shape shape{rows.size(0), k};
  const ir::Value lengths = options.lengths ? options.lengths : ir::constant(Range::kHighest, DType::Int64);
  const std::vector<ir::Value> results = ir::call_routine(
      {.header = "top_k.h",
       .name = "top_k",
       .results = {{"indices", DType::Int32, shape}, {"values", rows.dtype(), shape}},
       .options = {{"kNextN", options.next_n}, {"kPrefersHigher", int64_t{options.prefers_higher}}},
       .items = rows.size(0),
       .operations = element_count(rows.shape()) * kOperationsPerElement},
      {{"candidates", rows}, {"lengths", lengths}});
  return {results[0], results[1]};
}

}  // namespace castiron::aten
