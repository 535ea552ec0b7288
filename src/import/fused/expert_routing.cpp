// Sorting tokens by expert, and summing the experts' results back. `rows[tokens, choices]` says which row of
// the sorted order each choice has.
#include "import/aten/layers.h"
#include "import/fused/fused.h"
#include "import/fused/groups.h"

namespace castiron::aten {
namespace {

constexpr int kChunk = 128;

Value count_along(const Value& holds, int axis) {
  return ir::stored(ir::cast(sum_along(ir::cast(holds, DType::Int32), axis), DType::Int64));
}

/// A stable counting sort, by chunks so that each step is parallel. Choices of no expert come last.
Results sort_by_expert(const Call& call) {
  const Value given = call.value("expert_ids");
  const Value ids = flattened(ir::cast(given, DType::Int64));
  const Expr experts = call.size("num_experts");
  if (ids.size(0) == 0) {
    return std::vector{ir::iota(0, given.shape()), ir::iota(0, {experts})};
  }
  const Value nobody = ir::iota(experts);
  const Value valid = where(is_negative(ids), nobody, minimum(ids, nobody));
  const Expr chunks = ceil_div(ids.size(0), kChunk);
  const Value padded = ir::pad(valid, 0, 0, chunks * kChunk - ids.size(0), nobody);
  const Value keys = ir::stored(ir::cast(ir::reshape(padded, {chunks, kChunk}), DType::Int32));

  const Value each_expert = ir::cast(positions_along({experts + 1, 1, 1}, 0), DType::Int32);
  const Value in_chunk = count_along(equal(each_expert, keys), 2);  // [experts + 1, chunks]
  const Value up_to_chunk = ir::scan(ReduceOp::Sum, in_chunk, 1);
  const Value totals = flattened(ir::slice(up_to_chunk, 1, chunks - 1, 1));
  const Value first_rows =
      along_axis(ir::slice(sums_before(totals), 0, 0, experts + 1), 0, 2) + up_to_chunk - in_chunk;

  const Value is_earlier = less(counting(kChunk), positions_along({kChunk, 1}, 0));
  const Value is_alike =
      equal(ir::reshape(keys, {chunks, kChunk, 1}), ir::reshape(keys, {chunks, 1, kChunk}));
  const Value rows = ir::gather(first_rows, keys.shape(), {keys, coordinates_of(keys.shape())[0]}) +
                     count_along(is_earlier & is_alike, 2);
  return std::vector{ir::reshape(ir::slice(flattened(rows), 0, 0, ids.size(0)), given.shape()),
                     ir::slice(totals, 0, 0, experts)};
}

/// A copy of each token for each of its choices, in the sorted order.
Results permute_rows(const Call& call) {
  const Value rows = call.value("rows");
  const Value x = call.value("x");
  call.sizes().require_equal(x.size(0), rows.size(0));
  return take_clamped(x, 0, moved_to(flattened(positions_along(rows.shape(), 0)), flattened(rows)));
}

/// The sum of each token's rows.
Results combine_rows(const Call& call) {
  const Value rows = call.value("rows");
  const Value y = call.value("y");
  const Shape shape{rows.size(0), y.size(1)};
  Value total = ir::constant(0.0, compute_type(y.dtype()), shape);
  for (int64_t choice = 0; choice < call.sizes().example(rows.size(1)); ++choice) {
    const Value term =
        ir::widen(ir::gather(y, shape, {ir::slice(rows, 1, choice, 1), coordinates_of(shape)[1]}));
    total = choice == 0 ? term : total + term;
  }
  call.sizes().require_equal(rows.size(1), call.sizes().example(rows.size(1)));
  return ir::cast(total, y.dtype());
}

}  // namespace

void define_expert_routing(Operators& ops) {
  ops.define({"torch.ops.castiron.sort_by_expert.default"}, sort_by_expert);
  ops.define({"torch.ops.castiron.permute_rows.default"}, permute_rows);
  ops.define({"torch.ops.castiron.combine_rows.default"}, combine_rows);
}

}  // namespace castiron::aten
